"""Doing what a plan says. `members.fit` is the way in."""

"""Scores that merge across partitions."""

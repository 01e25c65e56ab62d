"""Turning columns into features, by rules learned from training rows."""

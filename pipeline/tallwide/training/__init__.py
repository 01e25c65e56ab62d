"""The one fitting path, and the order of its stages."""

"""Studies of a table. Each takes data and settings as `train` does."""

from tallwide.api.studies import bins, local, noise, size, variance

__all__ = ["bins", "local", "noise", "size", "variance"]

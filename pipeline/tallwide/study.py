"""Studies of a table. Each takes data and settings as `train` does, and never reads the test rows."""

from tallwide.api.studies import noise, size

__all__ = ["noise", "size"]

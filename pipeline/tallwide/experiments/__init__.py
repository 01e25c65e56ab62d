"""Studies. Each lists fits for the one fitting path, and reads their results."""

"""The public functions. Each turns its arguments into settings and runs one job."""

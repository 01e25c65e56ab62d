"""What a job may say, and where it says it."""

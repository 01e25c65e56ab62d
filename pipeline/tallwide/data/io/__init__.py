"""Reading tables: files, frames, their columns, and filters."""

"""Reading tables: files, frames, Parquet and filters."""

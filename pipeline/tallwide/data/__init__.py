"""Files, their schema, row identity and splits."""

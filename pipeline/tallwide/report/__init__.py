"""Results as pages. Each command has a module in `pages/`; `text` and `html` show any page."""

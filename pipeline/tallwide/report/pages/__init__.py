"""One module for each command's page."""

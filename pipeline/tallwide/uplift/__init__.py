"""Who responds because they were contacted (Kuhn and Johnson, section 20.1)."""

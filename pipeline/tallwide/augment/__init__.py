"""Changes made to rows on the fly, from the seed and each row's key."""

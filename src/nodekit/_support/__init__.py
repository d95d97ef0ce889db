"""Private plumbing that the pieces share."""

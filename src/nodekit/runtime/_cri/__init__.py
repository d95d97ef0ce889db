"""A client of the Container Runtime Interface, version 1."""

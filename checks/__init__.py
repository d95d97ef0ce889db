"""Checks of the project as a whole, each behind a make target."""

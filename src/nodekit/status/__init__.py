"""Pod status as the API shows it."""

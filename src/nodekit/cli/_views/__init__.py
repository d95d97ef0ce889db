"""Output for people. Only this package imports rich."""

"""Speed, as a ratio to a stated baseline. Each module's `run(context)` yields its figures."""

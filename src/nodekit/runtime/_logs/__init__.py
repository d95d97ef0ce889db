"""Reading the log files that container runtimes write."""

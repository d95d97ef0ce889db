"""One module of readers for each directory of the corpus."""

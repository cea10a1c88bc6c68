"""Data files: a reader for each format, what they share, and the writer of CSV."""

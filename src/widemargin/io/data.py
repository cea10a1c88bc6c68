"""The readers of data files, under the names that the manual gives them."""

from widemargin.tables.files.reading import read_batches, read_data

__all__ = ["read_batches", "read_data"]

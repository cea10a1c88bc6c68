"""Kernel values on a GPU, or with any other array-API namespace."""

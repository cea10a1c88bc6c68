"""Kernel values on a Dask cluster, whose workers each keep a part of the rows."""

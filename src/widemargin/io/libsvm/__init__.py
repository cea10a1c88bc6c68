"""LIBSVM's model files and range files. Its data files are read in `tables.libsvm`."""

"""All Numba code: arrays and scalars in, no allocation, no checks of the input."""

"""The widths of the matrices that compiled code writes a whole vector at a time."""

from widemargin.compiled.vectors import CACHE_LINE, VECTOR_BYTES

# The lanes of a vector in float32. Float64 has half as many, so a multiple of this serves both.
LANES = VECTOR_BYTES // 4


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // LANES) * LANES


def staggered(count: int) -> int:
    """Return a padded width with a cache line more, so that rows do not share cache sets."""
    return padded(count) + CACHE_LINE // 4

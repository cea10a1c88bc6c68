"""The old home of these names, until the last caller has left it."""

from widemargin.engines.legacy import finished_square, square_room
from widemargin.engines.padding import padded, staggered

__all__ = ["finished_square", "padded", "square_room", "staggered"]

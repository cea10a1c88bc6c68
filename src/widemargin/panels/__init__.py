"""Dense or sparse rows laid out for the compiled tiles, and the calls that run those tiles."""

from widemargin.panels.layout import Layout, Rows
from widemargin.panels.maps import CompiledMap
from widemargin.panels.rooms import finished_square, padded, square_room, staggered
from widemargin.panels.tiler import Terms, Tiler, is_few, weighted_sums

__all__ = [
    "CompiledMap",
    "Layout",
    "Rows",
    "Terms",
    "Tiler",
    "finished_square",
    "is_few",
    "padded",
    "square_room",
    "staggered",
    "weighted_sums",
]

"""Dense or sparse rows laid out for the compiled tiles, and the calls that run those tiles."""

from widemargin.panels.layout import Layout, Rows
from widemargin.panels.tiler import CompiledMap, Terms, Tiler, finished_square, padded, square_room

__all__ = [
    "CompiledMap",
    "Layout",
    "Rows",
    "Terms",
    "Tiler",
    "finished_square",
    "padded",
    "square_room",
]

"""The thresholds at which the engines change route. No route changes more than rounding."""

from __future__ import annotations

from dataclasses import dataclass

from widemargin.engines import costs


@dataclass(frozen=True)
class EngineHeuristics:
    """The engines' thresholds, each about where its route starts to pay. Infinity or 0 ends it."""

    # Columns up to this density are stored without their zeros, as they then take fewer operations.
    sparse_density: float = 1 / costs.SPARSE_ENTRY
    # Columns under this density go into an inverted index. Its cost is the density squared, where
    # that of a vector operation is about the density over 16.
    rare_density: float = 1 / 16
    # From this many dense columns a squared distance is expanded to ‖x‖² + ‖z‖² − 2 x·z, which
    # halves its operations. With fewer, the looser error bound costs more than that saves.
    expanded_from: float = 32
    # From this many terms in a dot product, whole numbers are multiplied as int16. With fewer, the
    # scalar map takes most of the time.
    int16_from: float = 32
    # Converting a row to int16 pays if it meets this many others.
    int16_rows: int = 100
    # Up to this many new rows would leave most vector lanes empty. The centres take the lanes
    # instead, and stay packed for the next call.
    few_rows: int = 8
    # From this many nanoseconds a value, half of a symmetric matrix is copied and not computed.
    mirrored_from: float = 0.9
    # A single fit of up to this many wide rows takes its kernel values from their Gram matrix. With
    # more, the tiles make up for their layout by working in float32.
    gram_matrix_up_to: float = 400

    # From this many rows, the product of a narrow RBF kernel skips rows that lie far apart. With
    # fewer, a tree that turns out to skip too little would be a large part of the fit.
    pruned_from: float = 10_000
    # A product of fewer kernel values than this takes no longer than sorting its sides by leaf.
    smallest_pruned_product: float = 5e5
    # Leaves of the k-d tree with this many rows are small enough to separate rare categories.
    leaf_rows: int = 256

    # A device computes this many kernel values at once. They take 128 MB in float64.
    device_tile_values: int = 1 << 24
    # The driver of a cluster may always fetch this many rows, which is the solver's working set.
    driver_rows: int = 2048


DEFAULT_HEURISTICS = EngineHeuristics()

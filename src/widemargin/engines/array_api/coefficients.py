"""The coefficients of a product, as they are kept on a device."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.engines.array_api.device import Device

# A matrix product is so much faster than a gather that zeros are worth keeping, until they
# outnumber the entries by this factor. That happens from about 30 classes.
MOST_ZEROS = 16


class DeviceCoefficients:
    """A matrix with a row for each centre of a tile, and a column for each output.

    The standard has no sparse matrices. A sparse one is kept in the ELLPACK form instead: each
    output has the same number of entries, some of which are zero.
    """

    def __init__(self, device: Device, matrix: sp.csc_array) -> None:
        self.xp = device.xp
        n_centres, n_outputs = matrix.shape
        counts = np.diff(matrix.indptr)
        longest = max(int(counts.max()), 1)
        self.indices = None
        self.width = max(n_centres, n_outputs)  # Of the widest array that `applied_to` makes.
        if n_centres <= MOST_ZEROS * longest:
            self.values = device.put(matrix.toarray())
            return
        is_entry = np.arange(longest) < counts[:, None]
        indices, values = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape)
        indices[is_entry] = matrix.indices
        values[is_entry] = matrix.data
        self.indices = self.xp.astype(device.put(indices.ravel()), self.xp.int64)
        self.values = device.put(values)
        self.width = max(n_centres, values.size)

    def applied_to(self, tile: Any) -> Any:
        """Return tile @ the matrix, for a tile in float64."""
        if self.indices is None:
            return tile @ self.values
        entries = self.xp.take(tile, self.indices, axis=1)
        return self.xp.sum(self.xp.reshape(entries, (-1, *self.values.shape)) * self.values, axis=2)

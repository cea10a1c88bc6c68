"""Reading a stored kernel matrix at chosen rows and columns."""

from __future__ import annotations

import numpy as np

from widemargin.compiled.jit import loop


@loop()
def gather(matrix: np.ndarray, lines: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """out[i, j] = matrix[lines[i], columns[j]]."""
    for i in range(len(lines)):
        line = np.uintp(lines[i])
        for j in range(len(columns)):
            out[i, j] = matrix[line, np.uintp(columns[j])]

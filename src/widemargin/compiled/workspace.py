"""The lines of the two arrays in which SMO works on a block. Each has a column for a variable."""

import numpy as np

# `work` has the square's precision. From MISSING on, lines are added to a score: 0 where a variable
# is eligible, else BARRED. I_UP and I_LOW have a line for each group. MOVING is room for a list
# of variables.
NEG_GRADS, LAST_NEG_GRADS, DIAGONAL, MOVING, MISSING, I_UP, I_LOW = 0, 1, 2, 3, 4, 5, 7
WORK_LINES = 9
BARRED = -np.inf

# `moves` is float64: the coefficients' change Δ, then K Δ if it is wanted, and last the velocity.
CHANGE, EFFECT = 0, 1

"""A generated drug trial, on which ``widemargin demo`` trains. None of it is medical data.

The drug cures only in a middle range of doses per kilogram, so no straight line separates the
outcomes. Smokers clear the drug faster, the old recover less often, and the clinic has no effect.
"""

import math
import random
from typing import Any

BEST_DOSE = 1.0  # in mg per kg of body weight
MISSING_FRACTION = 0.06


def patients(n_rows: int = 800, first: int = 1) -> dict[str, list[Any]]:
    """Return the columns of a table of patients, who are numbered from `first`."""
    rows = [_patient(number) for number in range(first, first + n_rows)]
    return {name: [row[name] for row in rows] for name in rows[0]}


def _patient(number: int) -> dict[str, Any]:
    # Unlike NumPy's generators, this one gives the same numbers in every version.
    rng = random.Random(number)
    dose, weight, age = rng.randrange(10, 160, 5), rng.randint(45, 115), rng.randint(18, 85)
    smokes = rng.random() < 0.3
    exposure = dose / weight * (0.8 if smokes else 1)
    log_odds = 9 - 20 * abs(math.log(exposure / BEST_DOSE)) - 0.04 * (age - 50)
    return {
        "patient_id": f"P{number:04}",
        "dose_mg": dose,
        "weight_kg": weight,
        "age": None if rng.random() < MISSING_FRACTION else age,
        "smoker": None if rng.random() < MISSING_FRACTION else "yes" if smokes else "no",
        "clinic": rng.choice(["north", "south", "harbour"]),
        "cured": "yes" if rng.random() < 1 / (1 + math.exp(-log_odds)) else "no",
    }

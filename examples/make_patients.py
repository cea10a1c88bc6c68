"""Write the README's tables: patients.csv to train on, and new_patients.csv to predict.

    python examples/make_patients.py [FOLDER]

The patients are generated, and are the same as those of ``widemargin demo``. The files go to
FOLDER, which is this script's own by default.
"""

import csv
import sys
from pathlib import Path

from widemargin.cli.example import patients


def write(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def main(folder=Path(__file__).parent):
    write(Path(folder, "patients.csv"), patients())
    new = patients(10, first=1001)
    del new["cured"]
    write(Path(folder, "new_patients.csv"), new)


if __name__ == "__main__":
    main(*sys.argv[1:2])

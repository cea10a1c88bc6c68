"""The arguments that name files, and the checks on them that every command shares."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import widemargin as wm

DataFile = Annotated[
    Path, Argument(metavar="FILE", help="A CSV, TSV, ARFF, Excel, Parquet or LIBSVM file.")
]
ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="A file from train --model, wm.save or svm-train.")
]
RangeFile = Annotated[
    Path | None,
    Option(
        "--range", metavar="FILE", help="Scale the rows as svm-scale -r does, for a LIBSVM model."
    ),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header", help="Whether the first row holds column names. [default: detected]"
    ),
]
Encoding = Annotated[str, Option(metavar="NAME", help="The encoding of a text file.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark. [default: detected]")]
DayFirst = Annotated[
    bool | None,
    Option(
        "--day-first/--month-first",
        help="Whether 03/04/2024 is 3 April or March 4. [default: detected]",
    ),
]
Missing = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT",
        help="Text that means a missing value. Can be repeated. [default: NA, null and the like]",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Refuse, before any work, to write where it would fail or would destroy another file."""
    taken = [path for path in inputs if path]
    for path in filter(None, outputs):
        for other in taken:
            both_exist = path.is_file() and other.is_file()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise ValueError(f"Writing {path} would overwrite {other}. Choose another name.")
        taken.append(path)
        folder = path.resolve().parent
        if path.is_dir():
            raise OSError(errno.EISDIR, "this is a folder; name a file in it", path)
        if not path.exists() and not folder.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist", path)
        if not os.access(path if path.exists() else folder, os.W_OK):
            raise OSError(errno.EACCES, "it cannot be written", path)


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Start the message of a ValueError with the file that it is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def load_model(path: Path) -> Any:
    """Read a model file of widemargin's or of LIBSVM's."""
    with open(path, "rb") as stream:
        is_libsvm = b"svm_type" in stream.read(16)
    return wm.io.read_libsvm_model(path) if is_libsvm else wm.load(path)

"""``widemargin export``, which writes a model for programs without widemargin."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import widemargin as wm
from widemargin.cli.files import ModelFile, check_outputs, load_model
from widemargin.report.text import printable

# --check compares this many rows, which is enough to show a fault and takes seconds.
MAX_CHECKED_ROWS = 2_000


def export(
    model: ModelFile,
    onnx: Annotated[
        Path | None, Option(metavar="OUT", help="Write the whole model as an ONNX file.")
    ] = None,
    libsvm: Annotated[
        Path | None,
        Option(metavar="OUT", help="Write a model for svm-predict, and OUT.range for svm-scale."),
    ] = None,
    check: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Check that the ONNX file predicts this data as the model does."
        ),
    ] = None,
) -> None:
    """Write a model for ONNX runtimes or for LIBSVM."""

    if (onnx is None) == (libsvm is None):
        raise ValueError("Choose one format: --onnx OUT or --libsvm OUT.")
    if check and not onnx:
        raise ValueError("--check goes with --onnx.")
    ranges = libsvm and Path(f"{libsvm}.range")
    check_outputs([onnx, libsvm, ranges], [model, check])
    fitted = load_model(model)
    if not hasattr(fitted, "predict"):
        raise ValueError(f"{model} holds a {type(fitted).__name__} that does not predict.")
    if onnx:
        lines = _export_onnx(fitted, onnx, check)
    else:
        assert libsvm is not None
        lines = _export_libsvm(fitted, libsvm, ranges)
    print(*map(printable, lines), sep="\n")


def _export_onnx(model: Any, path: Path, check: Path | None) -> list[str]:
    from widemargin.unwrap import unwrap

    rows: Any = None
    if check:
        if (table_model := unwrap(model).table_model) is None:
            raise ValueError("--check needs a model from widemargin train.")
        rows = next(wm.io.read_batches(check, like=table_model)).rows
        rows = rows[:MAX_CHECKED_ROWS]
    graph = wm.io.to_onnx(model, path, X=rows).graph
    return [
        f"Wrote {path}, which gave the model's own answers in onnxruntime.",
        *(f"Input {value.name}: {value.doc_string}".removesuffix(": ") for value in graph.input),
        f"Outputs: {', '.join(value.name for value in graph.output)}",
    ]


def _export_libsvm(model: Any, path: Path, ranges: Path | None) -> list[str]:
    from widemargin.unwrap import unwrap

    found = unwrap(model)
    if not (found.transformers or found.target_transformers):
        wm.io.write_libsvm_model(model, path)
        return [f"Wrote {path}. Use it as: svm-predict DATA {path} PREDICTIONS"]
    wm.io.write_libsvm_model(model, path, range_path=ranges)
    lines = [
        f"Wrote {path} and {ranges}. Use them as:",
        f"  svm-scale -r {ranges} DATA > SCALED",
        f"  svm-predict SCALED {path} PREDICTIONS",
    ]
    if (table := found.table_transformer) and table.schema_.columns:
        numbered = (f"{index}:{name}" for index, name in enumerate(table.schema_.number_names, 1))
        lines.append(f"The indices in DATA are {' '.join(numbered)}")
    return lines

"""A user's type checker sees every public name, although the names load lazily."""

import subprocess
import sys
from pathlib import Path

from mypy import api

import widemargin as wm

SOURCE = Path(wm.__file__).parents[1]
# scikit-learn has no annotations, so its own names are unknown wherever they are imported from.
UNTYPED = {"LinearSVC", "LinearSVR", "l1_min_c"}
MODULES = {"wm": wm, "wm.io": wm.io, "wm.kernels": wm.kernels, "wm.explain": wm.explain}
MISTAKES = [
    'wm.SVC(C="large")',
    "wm.SVR(eps=0.1)",
    "wm.SVC().fit([[0]], [0]).forecast = wm.SVM",
    "wm.io.read_libsvm_model('model', n_features='ten')",
]


def test_names_resolve_and_mistakes_are_found(tmp_path, monkeypatch):
    names = [
        f"{prefix}.{name}"
        for prefix, module in MODULES.items()
        for name in module.__all__
        if name not in UNTYPED
    ]
    lines = ["import widemargin as wm", *MISTAKES, *(f"reveal_type({name})" for name in names)]
    (tmp_path / "script.py").write_text("\n".join(lines) + "\n")
    # Other packages are skipped only to save time.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {SOURCE}\nno_site_packages = True\nignore_missing_imports = True\n"
        "follow_imports = silent\ncache_dir = cache\n"
    )
    monkeypatch.chdir(tmp_path)
    report = api.run(["script.py"])[0].splitlines()
    revealed = [line for line in report if "Revealed type" in line]
    assert len(revealed) == len(names)
    assert not [line for line in revealed if line.endswith('"Any"')]
    faulty = {int(line.split(":")[1]) for line in report if ": error:" in line}
    assert faulty == set(range(2, 2 + len(MISTAKES)))


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, widemargin.io; print({'numpy', 'sklearn', 'numba'} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code], cwd=SOURCE, capture_output=True)
    assert result.stdout.strip() == b"set()"

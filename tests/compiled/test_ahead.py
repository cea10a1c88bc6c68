"""Compiling ahead leaves nothing for a first fit to compile."""

import pickle
import re
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.compiled.test_targets import ROOT, python
from widemargin import cli
from widemargin.compiled.jit import ahead, cache, levels


def test_every_loop_declares_its_signatures():
    vague = [loop.cache.name for loop in ahead.all_loops() if not loop.declared_signatures()]
    assert not vague, (
        "The build cannot compile these loops. Annotate each argument, and each field of a "
        "NamedTuple among them, exactly: Array1D[np.intp], Array2D[Real], int, float or the like."
    )


def test_the_loops_import_with_only_the_requirements_of_the_build():
    def normalised(requirements):
        return {re.match(r"[\w-]+", text)[0].lower().replace("_", "-") for text in requirements}

    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    absent = normalised(settings["project"]["dependencies"])
    absent -= normalised(settings["build-system"]["requires"])
    modules = [
        name for name, homes in packages_distributions().items() if normalised(homes) & absent
    ]
    assert "sklearn" in modules
    result = python(
        f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
        "from widemargin.compiled.jit import ahead; ahead.all_signatures()"
    )
    assert result.returncode == 0, result.stderr


def test_loops_are_pickled_by_name():
    assert pickle.loads(pickle.dumps(ahead.all_loops())) == ahead.all_loops()


def test_after_the_command_a_tour_of_the_features_compiles_nothing(capsys):
    cli.app(["compile"], standalone_mode=False)
    assert "is ready in" in capsys.readouterr().out
    result = python("import runpy; runpy.run_module('benchmarks.tour', run_name='__main__')")
    assert result.returncode == 0, result.stderr


def test_a_damaged_entry_counts_as_missing_and_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "widemargin"])
    target = levels.CpuTarget("generic", "-none-of-the-levels")
    names = [loop.cache.name for loop, _ in ahead.all_signatures()]
    place = names.index("pairs.tally")  # Any short loop would do.
    for _ in "missing", "damaged":
        assert place in ahead.missing(target)
        ahead._compile_in_new_process(target, [place], lambda: None)
        assert place not in ahead.missing(target)
        (entry,) = tmp_path.rglob("*.nbc")
        entry.write_bytes(entry.read_bytes()[:-1])


def test_with_nowhere_to_write_the_command_names_the_remedy(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "file" / "cache"])
    with pytest.raises(SystemExit, match="1"):
        cli.main(["compile"])
    assert "Set NUMBA_CACHE_DIR to a writable folder" in capsys.readouterr().err


def test_the_build_and_a_fresh_install_get_the_same_numba():
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    built, installed = (
        [name for name in names if name.startswith("numba")]
        for names in (settings["build-system"]["requires"], settings["project"]["dependencies"])
    )
    assert built == installed
    assert "<=" in built[0], "a later patch release could not load the wheel's code"

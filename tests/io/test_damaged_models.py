"""Both readers meet damage with an error that names it, or return a model that is safe to use."""

import io
import json
import pickle
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import widemargin as wm
from tests.io.problems import METHODS, problem
from widemargin.io.model_file import ModelFileError

FIXTURES = Path(__file__).parent / "version1"
ROUNDS = 40  # for each file
ODD_VALUES = [None, True, -1, 0, 1, 2**31, 2**70, 1e300, "", "precomputed", [], {}, [[1]]]
ODD_VALUES += [{"$float": "nan"}, {"$array": "0.npy"}, {"$tuple": 1}, {"$what": 1}]
ODD_WORDS = ["", "-1", "0", "1", "2000000000", "9" * 30, "nan", "inf", "1e999", "x", "1:", "0:1"]
ODD_WORDS += ["2147483647:1", "-1:1", "3:nan", "SV", "\n", "precomputed", "one_class", "#"]


def members(name):
    """The contents of a file of format 1, or of any file whose whole path is given."""
    with zipfile.ZipFile(FIXTURES / name) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def pick(random, options):
    return options[random.integers(len(options))]


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage_archive(contents, random):
    if random.random() < 0.5:
        document = json.loads(contents["model.json"])
        container, key = pick(random, list(places(document)))
        if random.random() < 0.2:
            del container[key]
        else:
            container[key] = pick(random, ODD_VALUES)
        return contents | {"model.json": json.dumps(document)}
    name = pick(random, [name for name in contents if name != "model.json"])
    array = np.load(io.BytesIO(contents[name]))
    changed = array.copy()
    if array.size and array.dtype.kind in "if":
        extremes = [np.nan, 1e300] if array.dtype.kind == "f" else [2**31 - 1, -(2**31)]
        changed.flat[random.integers(array.size)] = pick(random, [-1, 0, 1, 500, *extremes])
    options = [
        array[:-1],
        array[::-1],
        array.T,
        array[None],
        array.astype(bool),
        np.zeros((9**9, 0)),
    ]
    return contents | {name: npy(changed if random.random() < 0.6 else pick(random, options))}


def damage_text(text, random):
    lines = text.splitlines()
    at = random.integers(min(len(lines), pick(random, [12, 999])))
    words = lines[at].split()
    words[random.integers(len(words))] = pick(random, ODD_WORDS)
    lines[at : at + 1] = pick(random, [[], [lines[at]] * 2, *[[" ".join(words)]] * 4])
    return "\n".join(lines) + "\n"


def is_refused(read, path):
    try:
        model = read(path)
    except ModelFileError:
        return True
    X = problem()[2][:40, :]
    for method in METHODS:
        # Other numbers may make a valid model that overflows, or that takes other columns.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            if hasattr(model, method):
                assert getattr(model, method)(X).shape[0] == len(X)
    return False


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("*.wm")))
@pytest.mark.parametrize("version", [1, 2])
def test_random_damage_inside_an_archive(name, version, tmp_path):
    wm.save(wm.load(FIXTURES / name), tmp_path / "saved again")
    contents = members(name if version == 1 else tmp_path / "saved again")
    random = np.random.default_rng(0)
    paths = (pack(tmp_path / name, damage_archive(contents, random)) for _ in range(ROUNDS))
    assert sum(is_refused(wm.load, path) for path in paths) > ROUNDS / 4


@pytest.mark.parametrize("name", ["svc", "nu-svr-sparse", "one-class", "precomputed"])
def test_random_damage_to_a_libsvm_model(name, tmp_path):
    random, path, refusals = np.random.default_rng(0), tmp_path / "model", 0
    wm.io.write_libsvm_model(wm.load(FIXTURES / f"{name}.wm"), path)
    text = path.read_text()
    for _ in range(ROUNDS):
        path.write_text(damage_text(text, random))
        refusals += is_refused(wm.io.read_libsvm_model, path)
    assert refusals > ROUNDS / 4


def test_a_flipped_bit_is_noticed_or_harmless(tmp_path):
    random, path, X = np.random.default_rng(0), tmp_path / "model.wm", problem()[2]
    expected = wm.load(FIXTURES / "svc.wm").predict_proba(X)
    for _ in range(200):
        content = bytearray((FIXTURES / "svc.wm").read_bytes())
        content[random.integers(len(content))] ^= 1 << random.integers(8)
        path.write_bytes(content)
        with suppress(ModelFileError):
            np.testing.assert_array_equal(wm.load(path).predict_proba(X), expected)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = tmp_path / "model"
    wm.io.write_libsvm_model(wm.load(FIXTURES / "svc.wm"), path)
    files = {
        wm.io.read_libsvm_model: path.read_bytes(),
        wm.load: (FIXTURES / "svc.wm").read_bytes(),
    }
    for read, content in files.items():
        for length in (*range(0, len(content), 97), len(content) - 1):
            path.write_bytes(content[:length])
            with pytest.raises(ModelFileError):
                read(path)


def edited(old, new):
    contents = members("svc.wm")
    assert old in contents["model.json"]
    return contents | {"model.json": contents["model.json"].replace(old, new)}


def with_array(content):
    return members("svc.wm") | {"0.npy": content}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda: edited(b'"version": 1', b'"version": 4'), "newer format, version 4.* Upgrade"),
        (lambda: edited(b'"SVC"', b'"os.system"'), "'os.system', which this version does not know"),
        (lambda: edited(b'"n_features_in_": 5', b'"n_features_in_": 9'), "rows of 9 features"),
        (lambda: edited(b'"1.npy"', b'"0.npy"'), "missing or used twice"),
        (lambda: with_array(npy(np.array([print], object))), "neither numbers nor text"),
        (lambda: with_array(npy(np.ones(3)).replace(b"(3,), }    ", b"(9999999,)}")), "claims"),
        (lambda: {"model.json": "[" * 100_000}, "damaged"),
        (lambda: {"sheet.xml": ""}, "not a widemargin model file"),
    ],
)
def test_the_cause_is_named(contents, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        wm.load(pack(tmp_path / "model.wm", contents()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"fit_status"', b'"__class__"', "unknown field `__class__`"),
        (
            b'"fit_status": 0',
            b'"fit_status": "0"',
            r"got `str` - at `\$.fit_status`",
        ),
        (b'"kind": "machine"', b'"kind": "search"', "Invalid value 'search'"),
    ],
)
def test_a_field_that_breaks_the_schema_is_named(old, new, message, tmp_path):
    wm.save(wm.load(FIXTURES / "svc.wm"), path := tmp_path / "model.wm")
    contents = members(path)
    contents["model.json"] = contents["model.json"].replace(old, new)
    with pytest.raises(ValueError, match=message):
        wm.load(pack(path, contents))


def test_nothing_is_inflated(tmp_path):
    path = pack(tmp_path / "model.wm", with_array(bytes(10**7)), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        wm.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", bytes(1000))
        archive.filelist *= 50  # entries that share their bytes
    with pytest.raises(ValueError, match="claim more bytes than it has"):
        wm.load(path)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (wm.load, b"", "is empty"),
        (wm.load, pickle.dumps(wm.SVC()), "not a widemargin model file"),
        (wm.load, b"svm_type c_svc\n", "read_libsvm_model"),
        (wm.load, b"PK\x03\x04", "cut short"),
        (wm.io.read_libsvm_model, b"1 1:0.5\n", "line 1, '1 1:0.5', starts with no keyword"),
        (wm.io.read_libsvm_model, b"\xff\x1b[2J", r"\\x1b\[2J"),
    ],
)
def test_another_kind_of_file(read, content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "file")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nr_class 2", "nr_class 2000000000", "'rho' has 1 values instead of"),
        ("nr_class 2", "nr_class 1", "fewer than two classes"),
        ("total_sv 2", "total_sv 2000000000", "does not add up"),
        ("label 1 -1", "label 1 1", "classes are repeated"),
        ("gamma 1\n", "", "no line 'gamma'"),
        ("rho 0", "rho nan", "NaN or infinity in its intercept"),
        ("-1 1:2", "-1 2:1 1:2", "Line 11"),
        ("-1 1:2", "1:2", "line 11 does not start with 1 coefficients"),
    ],
)
def test_the_fault_in_a_libsvm_model_is_named(old, new, message, tmp_path):
    text = "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 -1\n"
    (tmp_path / "model").write_text(f"{text}nr_sv 1 1\nSV\n1 1:1\n-1 1:2\n".replace(old, new))
    with pytest.raises(ValueError, match=message):
        wm.io.read_libsvm_model(tmp_path / "model")

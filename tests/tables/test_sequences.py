import uuid
from itertools import product
from string import ascii_letters, digits

import numpy as np
import pytest

import widemargin as wm
from widemargin.tables import Schema, as_data

RNG = np.random.default_rng(0)
FRAGMENTS = ["C", "O", "N", "Cl", "C(=O)", "[C@H]", "c1ccccc1", "C1CCCCC1"]
PEOPLE = list(
    product(
        ["Anna", "Maria", "Daniel", "Elena", "Martin", "Sandra", "Thomas", "Laura"],
        ["Andersen", "Martinez", "Miller", "Schneider", "Santos", "Robinson", "Larsson", "Moreau"],
    )
)


def strings(letters, lengths):
    return ["".join(RNG.choice(list(letters), length)) for length in lengths]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (strings("ACGT", [30] * 60), "sequence"),
        (strings("acgt", RNG.integers(10, 90, 60)), "sequence"),
        (strings("ACDEFGHIKLMNPQRSTVWY", RNG.integers(9, 15, 60)), "sequence"),
        ([f"{a}-{at % 90}" for at, a in enumerate(strings("KLMN", [4] * 60))], "sequence"),
        ([f"{a}-{1000 + at}" for at, a in enumerate(strings("KLMN", [4] * 60))], "id"),
        ([str(uuid.UUID(bytes=RNG.bytes(16))).upper() for _ in range(60)], "id"),
        ([name.title() for name in strings("aeilmnor", [8] * 60)], "id"),
        (strings(FRAGMENTS, [6] * 60), "sequence"),
        (strings("今天米饭师傅我们这个味道很好吃。", RNG.integers(8, 30, 60)), "sequence"),
        (strings("王李张刘陈伟芳娜敏静", [3] * 60), "id"),
        ([f"{first}{last}" for first, last in PEOPLE], "id"),
        ([f"{first}.{last}@example.com".lower() for first, last in PEOPLE], "id"),
        ([f"scans/{last}/{first}.png" for first, last in PEOPLE], "id"),
        ([RNG.bytes(8).hex() for _ in range(60)], "id"),
        (strings(ascii_letters + digits, [22] * 60), "id"),
        ([f"measurement_{at}" for at in range(60)], "id"),
    ],
)
def test_sequences_are_told_from_ids(cells, kind):
    assert Schema.infer(as_data({"x": cells})).columns[0].kind == kind


@pytest.mark.parametrize("aligned", [True, False])
def test_a_motif_is_learned_at_its_position_or_anywhere(aligned, tmp_path):
    reads = strings("ACGT", [20] * 500 if aligned else RNG.integers(20, 30, 500))
    y = np.arange(500) % 2
    for at in np.flatnonzero(y):
        start, motif = (9, "GTA") if aligned else (RNG.integers(12), "TATAATGC")
        reads[at] = reads[at][:start] + motif + reads[at][start + len(motif) :]
    model = wm.train({"read": reads[:400]}, y[:400], C=4, gamma=0.5, scale="none")
    wm.save(model, tmp_path / "m.wm")
    later = {"read": [read.lower() for read in reads[400:]]}
    assert wm.load(tmp_path / "m.wm").score(later, y[400:]) > 0.9


def test_smiles_keep_their_case(tmp_path):
    smiles = strings(FRAGMENTS, [4] * 200)
    y = [float("c1" in text) for text in smiles]
    model = wm.train({"smiles": smiles}, y, C=4, gamma=0.5, task="regression")
    wm.save(model, tmp_path / "m.wm")
    rings = {"smiles": ["NCc1ccccc1O", "NCC1CCCCC1O"]}
    assert wm.load(tmp_path / "m.wm").predict(rings).round().tolist() == [1, 0]

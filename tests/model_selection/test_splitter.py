import numpy as np
import pytest

from widemargin.model_selection.splitters import Splitter

ROWS = np.arange(100)
Y = (ROWS % 10 == 0).astype(int)


def every_split(splitter):
    return [splitter.test_folds()[-1], *splitter.folds(4)]


def test_classes_keep_their_proportion():
    train, test = Splitter(Y, ROWS).test_folds()[-1]
    assert sorted([*train, *test]) == list(ROWS)
    assert (len(test), Y[test].sum()) == (20, 2)


@pytest.mark.parametrize("stratify", [True, False])
def test_no_group_is_on_both_sides(stratify):
    groups = ROWS // 7
    splits = every_split(Splitter(Y if stratify else None, groups))
    assert len(splits) == 5
    assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)


def test_every_scored_row_is_later_than_every_training_row():
    times = np.random.default_rng(0).permutation(ROWS // 3)
    splits = every_split(Splitter(None, ROWS, times))
    assert len(splits) == 5
    assert all(times[train].max() < times[test].min() for train, test in splits)
    assert times[splits[0][1]].max() == times.max()


def test_the_only_row_of_a_class_is_always_trained_on():
    y = np.where(ROWS == 5, 2, Y)
    assert all(5 in train for train, _ in every_split(Splitter(y, np.arange(len(y)))))


def test_a_sample_keeps_a_rare_class():
    y = (np.arange(10_000) < 12).astype(int)
    sample = Splitter(y, np.arange(len(y))).sample(500)
    assert len(sample) < 520
    assert y[sample].sum() == 12

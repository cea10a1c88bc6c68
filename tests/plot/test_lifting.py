import numpy as np
import pytest
from sklearn.datasets import make_circles

import widemargin as wm

DOSES = np.array([0.5, 1, 2, 4, 5, 6, 8, 9])
CURED = (DOSES > 3) & (DOSES < 7)


@pytest.mark.parametrize(
    ("options", "height"),
    [
        ({}, DOSES**2),
        ({"by": "rbf", "landmark": 5, "gamma": 0.2}, np.exp(-0.2 * (DOSES - 5) ** 2)),
        ({"by": "rbf"}, np.exp(-((DOSES - 5) ** 2) / DOSES.var())),
        ({"by": lambda X: np.abs(X - 5)}, np.abs(DOSES - 5)),
    ],
)
def test_one_feature_is_cut_in_both_gaps(ax, options, height):
    drawn = wm.plot.lift(DOSES, CURED, ax=ax, **options).artists
    np.testing.assert_allclose(drawn["points"][1].get_offsets(), np.c_[DOSES, height][CURED])
    low, high = (segment[0, 0] for segment in drawn["projection"].get_segments())
    assert 2 < low < 4
    assert 6 < high < 8


@pytest.mark.parametrize("by", ["polynomial", "rbf"])
def test_two_features_project_back_to_a_ring_between_the_circles(ax, by):
    X, y = make_circles(60, noise=0.02, factor=0.4, random_state=0)
    figure = ax.figure
    drawing = wm.plot.lift(X, y, by=by, ax=ax)
    assert figure.axes == [drawing.ax]
    assert drawing.ax.name == "3d"
    ring = drawing.artists["projection"][0].get_paths()[0].vertices
    radii = np.linalg.norm(ring[:, :2], axis=1)
    assert 0.5 < radii.min() < radii.max() < 0.9


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="X has 3"):
        wm.plot.lift(np.eye(3), [0, 1, 1])
    with pytest.raises(ValueError, match="y has 3"):
        wm.plot.lift([1, 2, 3], [0, 1, 2])
    with pytest.raises(ValueError, match="'cubic'"):
        wm.plot.lift(DOSES, CURED, by="cubic")
    with pytest.raises(ValueError, match="landmark has 2"):
        wm.plot.lift(DOSES, CURED, by="rbf", landmark=[1, 2])

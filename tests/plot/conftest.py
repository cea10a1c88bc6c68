import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def ax():
    """An axes outside pyplot. What a test draws on it must also render."""
    figure = Figure(figsize=(10, 5), dpi=30)
    yield figure.add_subplot()
    figure.draw_without_rendering()

import base64
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import widemargin as wm
from widemargin.report import wording

FIXED = {"C": 4, "gamma": 0.3, "scale": "standard"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 6))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], []
        self.feed(html)
        self.sections = [value for name, value in self.attributes if name == "id"]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture
def render(tmp_path):
    def render(model, *rows, **options):
        wm.write_report(model, tmp_path / "report.html", *rows, **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render


def section(html, name):
    """Return the texts of one section, after its title."""
    inside = html.split(f'<section id="{name}"')[1].split("</section>")[0]
    return [text.strip() for text in Page(f"<x {inside}").text if text.strip()][1:]


def test_the_page_is_whole_and_users_text_stays_text(render):
    name, label = "<script>$\\frac{x$ 剂量</script>", '"><b onclick="x">\x1b'
    table = {name: X[:, 0], "{{ 7*7 }}": np.where(X[:, 1] > 0, "<i>", "&lt;")}
    y = np.where(X[:, 0] + X[:, 2] > 0, label, "$no$")
    model = wm.train(table, y, scale="standard", kernel="rbf")
    page = Page(render(model, title="</title><u>"))
    expected = "scores curve calibration thresholds confusion importance mistakes boundary search"
    assert page.sections == [*expected.split(), "model", "columns"]
    assert not page.tags & {"script", "b", "i", "u", "link", "a"}
    assert {name, "{{ 7*7 }}", "</title><u>", label.replace("\x1b", "\\x1b")} <= set(page.text)
    for source in (value for name, value in page.attributes if name == "src"):
        assert base64.b64decode(source.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"


def test_the_mistakes_are_those_that_the_model_was_surest_of(render):
    y = np.where(X[:, 0] + RNG.normal(size=100) > 0, "yes", "no")
    model = wm.train(X[:60], y[:60], test=(X[60:], y[60:]), **FIXED)
    wrong = np.flatnonzero(model.predict(X[60:]) != y[60:])
    wrong = wrong[np.argsort(-abs(model.decision_function(X[60:])[wrong]))]
    for html in (render(model), render(model, X[60:], y[60:])):
        cells = [text for text in section(html, "mistakes") if text.isdigit()]
        assert cells == [str(row + 1) for row in wrong[:12]]


def test_the_thresholds_and_directions_are_those_of_the_model(render):
    rng = np.random.default_rng(1)
    table = {"debt": rng.integers(0, 90, 600), "home": rng.choice(["own", "rent"], 600)}
    risk = table["debt"] / 20 + 2 * (table["home"] == "rent") + rng.normal(size=600)
    y = np.where(risk > 4, "bad", "good")
    model = wm.train(table, y, probability=True, split="random", **FIXED)
    html = render(model, table, y)
    assert "calibration" in Page(html).sections
    flagged = model.predict_proba(table)[:, 0] >= 0.2
    shares = [flagged.mean(), (y[flagged] == "bad").mean(), flagged[y == "bad"].mean()]
    assert "|".join(["|20%", *map(wording.percent, shares)]) in "|".join(
        section(html, "thresholds")
    )
    directions = section(html, "importance")[3::3]
    assert re.fullmatch(r"0 to \d+ → good; \d+ to 89 → bad", directions[0])
    assert sorted(directions[1].split("; ")) == ["own → good", "rent → bad"]


def test_doubts_name_a_model_no_better_than_its_baseline_and_unfamiliar_cells(render):
    model = wm.train({"x": X[:, 0]}, X[:, 1] > 0, **FIXED)
    doubts = " ".join(section(render(model, {"x": [99, *X[1:, 2]]}, X[:, 3] > 0), "doubts"))
    assert "do not show that the model beats the baseline" in doubts
    assert "'x' is far outside the training range in" in doubts


@pytest.mark.parametrize(
    ("data", "y", "options", "expected"),
    [
        (X, X.sum(axis=1), FIXED, "residuals intervals"),
        (X[:, :1], np.sin(X[:, 0]), FIXED, "boundary"),
        (sparse.csr_array(X), X[:, :3].argmax(axis=1), FIXED | {"kernel": "poly"}, "importance"),
        ({"colour": ["red", "blue"] * 20}, [0, 1] * 20, FIXED | {"probability": True}, "curve"),
        ({"day": np.datetime64("2024-01-01") + np.arange(100)}, X[:, 0] > 0, FIXED, "mistakes"),
        (X, None, {"task": "anomaly"}, "alarms thresholds mistakes"),
        (X[:4], [0, 1, 0, 1], FIXED, "model"),
    ],
)
def test_every_kind_of_model_has_a_page(render, data, y, options, expected):
    assert set(expected.split()) <= set(Page(render(wm.train(data, y, **options))).sections)


def test_images_get_their_mistakes_and_no_slice(render):
    images, digits = load_digits(return_X_y=True)
    test = images[300:600], digits[300:600]
    html = render(wm.train(images[:300], digits[:300], test=test, C=4, gamma=0.2, scale="shared"))
    assert "images" in Page(html).sections
    assert "boundary" not in Page(html).sections
    assert "→" not in " ".join(section(html, "importance"))


def test_a_prediction_has_the_digits_that_the_models_error_allows():
    model = wm.train(X, 1e6 + X[:, 0], **FIXED)
    assert 0.1 <= model.summary.scores.metrics["mae"] < 1
    assert wording.quantity(model, 1_000_000.123456) == "1,000,000.12"
    assert wording.quantity(model, 0.00123456) == "0.00123"


def test_numbers_read_as_people_write_them():
    assert [*map(wording.number, (12_400.2, 0.000031, 2.5, -1234.56))] == [
        *["12,400", "0.000031", "2.5", "-1,235"]
    ]
    assert [*map(wording.percent, (0.49962, 0.99962, 1, 0))] == ["50%", "99.962%", "100%", "0%"]
    assert (wording.counted(1, "feature"), wording.counted(1200, "row")) == (
        "1 feature",
        "1,200 rows",
    )

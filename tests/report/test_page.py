import base64
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import sparse

import widemargin as wm
from widemargin.report.page import render_report

FIXED = {"C": 4, "gamma": 0.3, "scale": "standard"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 6))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], []
        self.feed(html)
        self.sections = {value for name, value in self.attributes if name == "id"}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data)


def test_the_page_is_whole_and_users_text_stays_text():
    name, label = "<script>$\\frac{x$ 剂量</script>", '"><b onclick="x">\x1b'
    table = {name: X[:, 0], "{{ 7*7 }}": np.where(X[:, 1] > 0, "<i>", "&lt;")}
    y = np.where(X[:, 0] + X[:, 2] > 0, label, "$no$")
    model = wm.train(table, y, scale="standard")
    page = Page(render_report(model, "</title><u>", table))
    expected = "scores model confusion importance boundary search mistakes columns"
    assert page.sections == set(expected.split())
    assert not page.tags & {"script", "b", "i", "u", "link", "a"}
    assert {name, "{{ 7*7 }}", "</title><u>", label.replace("\x1b", "\\x1b")} <= set(page.text)
    for source in (value for name, value in page.attributes if name == "src"):
        assert base64.b64decode(source.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"


def test_the_mistakes_are_the_rows_that_the_scored_model_gets_wrong():
    y = np.where(X[:, 0] + RNG.normal(size=100) > 0, "yes", "no")
    model = wm.train(X[:60], y[:60], test=(X[60:], y[60:]), **FIXED)
    html = render_report(model, "")
    cells = [text for text in Page(html[html.index('id="mistakes"') :]).text if text.isdigit()]
    assert cells == [str(row + 1) for row in np.flatnonzero(model.predict(X[60:]) != y[60:])]


@pytest.mark.parametrize(
    ("data", "y", "options", "section"),
    [
        (X, X.sum(axis=1), {}, "residuals"),
        (X[:, :1], np.sin(X[:, 0]), {}, "boundary"),
        (sparse.csr_array(X), X[:, :3].argmax(axis=1), {"kernel": "poly"}, "importance"),
        ({"colour": ["red", "blue"] * 20}, [0, 1] * 20, {"probability": True}, "boundary"),
        (X[:4], [0, 1, 0, 1], {}, "model"),
    ],
)
def test_every_kind_of_model_has_a_page(data, y, options, section):
    model = wm.train(data, y, **FIXED, **options)
    assert section in Page(render_report(model, "", data)).sections

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from widemargin.messages import command_line, muted, option, warn


@pytest.mark.parametrize(
    ("arguments", "python", "flag"),
    [
        (("max_time",), "max_time", "--max-time"),
        (("class_weight", None), "class_weight=None", "--class-weight none"),
        (("landmarks", False), "landmarks=False", "--exact"),
        (("header", False), "header=False", "--no-header"),
        (("columns", {"a b": "id"}), "columns={'a b': 'id'}", "--column 'a b=id'"),
    ],
)
def test_an_option_is_spelled_as_the_caller_would(arguments, python, flag):
    with command_line():
        assert option(*arguments) == flag
    assert option(*arguments) == python


def test_muting_reaches_neither_other_threads_nor_other_categories():
    filters = list(warnings.filters)
    with muted(RuntimeWarning):
        warn("unheard", RuntimeWarning)
        assert warnings.filters == filters
        with pytest.warns(UserWarning, match="heard"):
            warn("heard")
        with pytest.warns(RuntimeWarning), ThreadPoolExecutor(1) as pool:
            pool.submit(warn, "elsewhere", RuntimeWarning).result()

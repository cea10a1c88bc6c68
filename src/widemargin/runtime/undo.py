"""Leave an estimator as it was when its fit fails or is interrupted."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def undone_on_failure(owner: object) -> Iterator[None]:
    """Restore the attributes of `owner` on any exception, but not changes made inside them."""
    before = dict(vars(owner))
    try:
        yield
    except BaseException:
        owner.__dict__ = before
        raise

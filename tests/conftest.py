"""Holds every test, and every process that one starts, to the declared signatures."""

import pytest

from widemargin.compiled.jit import cache, signatures


@pytest.fixture(scope="session", autouse=True)
def unlisted_log(tmp_path_factory):
    cache.announce_compiling()  # It speaks once, and must not do so into a test's output.
    log = tmp_path_factory.mktemp("signatures") / "unlisted.txt"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(signatures.UNLISTED_LOG, str(log))
        yield log


@pytest.fixture(autouse=True)
def only_declared_signatures(unlisted_log):
    yield
    if unlisted_log.exists():
        calls = unlisted_log.read_text(encoding="utf-8")
        unlisted_log.unlink()
        pytest.fail(
            "A loop was compiled for types that the build does not compile, so users would wait "
            "for it. Convert the argument where the loop is called (np.ascontiguousarray, astype), "
            f"or correct the loop's annotation.\n{calls}",
            pytrace=False,
        )

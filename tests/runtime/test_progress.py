"""`max_time` does not count the time that compiling takes."""

from types import SimpleNamespace

from widemargin.runtime import Deadline, progress


def test_the_clock_stands_still_while_it_is_stopped(monkeypatch):
    wall = SimpleNamespace(now=100.0, monotonic=lambda: wall.now)
    monkeypatch.setattr(progress, "time", wall)
    monkeypatch.setattr(progress, "clock", type(progress.clock)())
    limit = Deadline(3)
    wall.now += 1
    with progress.clock.stopped():
        with progress.clock.stopped():
            wall.now += 5
        wall.now += 5
        assert limit.remaining() == 2
    wall.now += 1
    assert limit.remaining() == 1
    wall.now += 2
    assert limit.expired()

"""`max_time` does not count the time that compiling takes."""

from types import SimpleNamespace

from widemargin.runtime import Watch, watch


def test_the_clock_stands_still_while_it_is_stopped(monkeypatch):
    wall = SimpleNamespace(now=100.0, monotonic=lambda: wall.now)
    monkeypatch.setattr(watch, "time", wall)
    monkeypatch.setattr(watch, "clock", type(watch.clock)())
    limit = Watch(max_time=3)
    wall.now += 1
    with watch.clock.stopped():
        with watch.clock.stopped():
            wall.now += 5
        wall.now += 5
        assert limit.left() == 2
    wall.now += 1
    assert limit.left() == 1
    wall.now += 2
    assert limit.expired()

"""The clock that `max_time` reads, and the report of a job's steps."""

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


def test_steps_are_logged_with_the_time_left_and_never_move_back(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress, "clock", lambda: now[0])
    positions = []
    with progress.Steps(["Reading", "Fitting", "Saving"], progress.Deadline(), shown=True) as steps:
        for step in ("Reading", None, 0), ("Fitting", 20, 10), ("Saving", 1, 0):
            steps.start(*step)
            for fraction in 0.5, 0.2, 0.9:  # The last two steps overrun their estimates.
                now[0] += 15
                steps.update(fraction)
                positions.append(steps.status()[1])
    assert positions == sorted(positions)
    assert 0 < positions[0] < positions[-1] <= 1
    assert capsys.readouterr().err.splitlines() == [
        "Step 1 of 3: Reading",
        "Step 2 of 3: Fitting (about 30 s left)",
        "Step 3 of 3: Saving (about 1 s left)",
    ]

"""The process's helper threads, which are started when they are first wanted and never end."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Pool:
    """As many threads as the largest team has wanted."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0
        self.lock = threading.Lock()

    def lend(self, serve: Callable[[], None], count: int, team_size: int) -> None:
        """Have `count` threads call `serve`, as soon as they are idle."""
        with self.lock:
            while self.size < team_size:
                threading.Thread(target=self._serve, name="widemargin", daemon=True).start()
                self.size += 1
        for _ in range(count):
            self.requests.put(serve)

    def _serve(self) -> None:
        while True:
            self.requests.get()()

"""Progress and errors from other processes, shown by the driver."""

import threading
import time
from contextlib import suppress
from typing import Any

from sage.cluster.session import load_ray, on_node
from sage.core.progress import Reporter

_SECONDS_BETWEEN_UPDATES = 0.2


class RemoteReporter(Reporter):
    def __init__(self, queue: Any) -> None:
        super().__init__(quiet=True)
        self._queue, self._sent = queue, 0.0

    def say(self, message: str) -> None:
        self._queue.put(("say", message))

    def advance(self, label: str, done: int, total: int, note: str = "") -> None:
        if done == total or time.monotonic() - self._sent > _SECONDS_BETWEEN_UPDATES:
            self._sent = time.monotonic()
            self._queue.put(("advance", label, done, total, note))


class Relay:
    """A queue on the driver's node, which outlives any other. `errors` gets what is put as ("error", error)."""

    def __init__(self, reporter: Reporter) -> None:
        from ray.util.queue import Queue

        here = on_node(load_ray().get_runtime_context().get_node_id())
        self.queue, self._reporter = Queue(actor_options={"num_cpus": 0, **here}), reporter
        self.errors: list[Exception] = []
        self._caught_up = threading.Event()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        with suppress(load_ray().exceptions.RayError):
            while event := self.queue.get():
                if event[0] == "error":
                    self.errors.append(event[1])
                elif event[0] == "mark":
                    self._caught_up.set()
                else:
                    getattr(self._reporter, event[0])(*event[1:])

    def catch_up(self) -> None:
        """Wait until all that was sent has been shown."""
        self._caught_up.clear()
        with suppress(load_ray().exceptions.RayError):
            self.queue.put(("mark",))
            self._caught_up.wait(10)

    def close(self) -> None:
        with suppress(load_ray().exceptions.RayError):
            self.queue.put(None)
            self._listener.join(10)
            self.queue.shutdown(force=True)

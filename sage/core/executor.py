"""Where a run's stages run. This one runs them in the calling process; `sage.cluster` has the one for Ray."""

from collections.abc import Callable
from typing import Any, Self

from sage.core.hosts import Hosts
from sage.core.progress import Reporter


class Executor:
    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        pass

    @property
    def hosts(self) -> Hosts:
        """The processes that can share a stage's work."""
        return Hosts()

    @property
    def machine_memories(self) -> list[int]:
        """Of the machines that a graph could be divided among; none if there is only this one."""
        return []

    def lead[Result](self, function: Callable[[Reporter], Result]) -> Result:
        """Run a stage that one process leads."""
        return function(self.reporter)

    def train(self, function: Callable[[Reporter], None]) -> None:
        """Run the function on every training worker, with torch.distributed set up if there are several."""
        function(self.reporter)

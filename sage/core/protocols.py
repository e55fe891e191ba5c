"""What stages need from the place where they run."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from sage.core.progress import Reporter
from sage.core.threads import parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Run independent pieces of a stage."""

    def train(self, function: Callable[[Reporter], None], reporter: Reporter) -> None:
        """Run the function on every training worker, with torch.distributed set up if there are several."""


class LocalExecutor:
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return parallel_map(function, items)

    def train(self, function: Callable[[Reporter], None], reporter: Reporter) -> None:
        function(reporter)

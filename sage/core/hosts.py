"""The processes among which a stage divides its work. Without a cluster there is one: this one."""

import threading
from collections.abc import Callable, Mapping
from typing import Any


class Host:
    """What a function is given when it runs on a host. `kept` lasts from one call to the next."""

    def __init__(self, number: int, count: int) -> None:
        self.number, self.count = number, count
        self.kept: dict[str, Any] = {}
        self._making: dict[str, threading.Lock] = {}

    def keep[Result](self, key: str, make: Callable[[], Result]) -> Result:
        """Made once, however many callers ask at the same time."""
        with self._making.setdefault(key, threading.Lock()):
            if key not in self.kept:
                self.kept[key] = make()
        found: Result = self.kept[key]
        return found


class Hosts:
    """Runs each call in this process. `sage.cluster` has the subclass that runs them on Ray actors."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._hosts = [Host(number, count) for number in range(count)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.count,)

    def ask[Result](
        self, function: Callable[..., Result], calls: Mapping[int, tuple[Any, ...]], borrowed: bool = False
    ) -> dict[int, Result]:
        """function(host, *arguments) on these hosts at once. Arrays in `borrowed` results may be read-only."""
        return {number: function(self._hosts[number], *arguments) for number, arguments in calls.items()}

    def each[Result](self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        return list(self.ask(function, dict.fromkeys(range(self.count), arguments)).values())

    def one[Result](self, number: int, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.ask(function, {number: arguments})[number]

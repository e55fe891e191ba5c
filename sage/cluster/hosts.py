"""Hosts as Ray actors."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import uuid4

from sage.cluster.relay import RemoteReporter
from sage.cluster.session import load_ray, on_node
from sage.core.errors import LostProcess, SageError
from sage.core.files import Folder
from sage.core.hosts import Host, Hosts
from sage.core.memory import using_memory
from sage.core.threads import using_threads

_MOST_CALLS_AT_ONCE = 64
_here: tuple[str, Host] | None = None


@dataclass(frozen=True)
class Surroundings:
    """What a process that Ray starts needs in order to work as the driver would."""

    queue: Any
    path: list[str]
    environment: dict[str, str]

    def enter(self) -> None:
        sys.path += [folder for folder in self.path if folder not in sys.path]
        os.environ.update(self.environment)
        warnings.showwarning = lambda message, *_, **__: RemoteReporter(self.queue).say(f"Warning: {message}")


class SageHost:
    """Ray's dashboard and the process list show this name."""

    def __init__(self, group: str, host: tuple[int, int], surroundings: Surroundings, *limits: Any) -> None:
        global _here
        surroundings.enter()
        _here, (threads, memory, output) = (group, Host(*host)), limits
        self._limits = ExitStack()
        self._limits.enter_context(using_threads(threads))
        self._limits.enter_context(using_memory(memory, output.scratch))

    def call(self, request: bytes, borrowed: bool) -> Any:
        """Requests and results are pickled whole, or Ray would hand over arrays that cannot be written to."""
        assert _here
        pickle = load_ray().cloudpickle
        try:
            function, arguments = pickle.loads(request)
            result = function(_here[1], *arguments)
        except (SageError, OSError) as error:
            return _Failed(error)
        return result if borrowed else pickle.dumps(result)


@dataclass(frozen=True)
class _Failed:
    error: Exception


@cache
def _actor(group: str, number: int) -> Any:
    try:
        return load_ray().get_actor(f"sage-{group}-{number}")
    except ValueError:
        raise LostProcess(f"Ray lost the process of shard {number}") from None


class RayHosts(Hosts):
    """Found by name, so that a request can carry this cheaply."""

    def __init__(self, count: int, group: str) -> None:
        self.count, self._group, self._handles = count, group, list[Any]()

    def __reduce__(self) -> tuple[Any, ...]:
        return RayHosts, (self.count, self._group)

    @classmethod
    def start(
        cls, places: list[tuple[str, int]], surroundings: Surroundings, memory: int | None, output: Folder
    ) -> RayHosts:
        """One for each (node, threads). They reserve no CPU, since they and the trainers take turns at the cores."""
        hosts, actor = cls(len(places), uuid4().hex), load_ray().remote(SageHost)
        for number, (node, threads) in enumerate(places):
            options = {"name": f"sage-{hosts._group}-{number}", "max_concurrency": _MOST_CALLS_AT_ONCE}
            placed = actor.options(num_cpus=0, enable_task_events=False, **options, **on_node(node))
            hosts._handles.append(
                placed.remote(hosts._group, (number, len(places)), surroundings, threads, memory, output)
            )
        return hosts

    def stop(self) -> None:
        for handle in self._handles:
            load_ray().kill(handle)
        _actor.cache_clear()

    def ask[Result](
        self, function: Callable[..., Result], calls: Mapping[int, tuple[Any, ...]], borrowed: bool = False
    ) -> dict[int, Result]:
        ray, results = load_ray(), dict[int, Any]()
        own = _here[1] if _here and _here[0] == self._group and _here[1].number in calls else None
        pending = {
            _actor(self._group, number).call.remote(ray.cloudpickle.dumps((function, arguments)), borrowed): number
            for number, arguments in calls.items()
            if not (own and number == own.number)
        }
        if own:
            results[own.number] = function(own, *calls[own.number])
        while pending:  # as they come, so that a death is noticed while the others still work
            ready = ray.wait(list(pending), fetch_local=False)[0][0] if len(pending) > 1 else next(iter(pending))
            number = pending.pop(ready)
            try:
                answer = ray.get(ready)
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                raise LostProcess(f"Ray lost the process of shard {number} ({type(error).__name__})") from None
            if isinstance(answer, _Failed):
                raise answer.error
            results[number] = answer if borrowed else ray.cloudpickle.loads(answer)
        return {number: results[number] for number in calls}

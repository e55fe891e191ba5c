"""A run's stages on Ray. Nothing is started until a stage needs it."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from sage.cluster.hosts import RayHosts, Surroundings
from sage.cluster.relay import Relay, RemoteReporter
from sage.cluster.session import in_cluster, load_ray, ray_session
from sage.cluster.training import train_on_workers
from sage.core.errors import JobError, LostProcess
from sage.core.executor import Executor
from sage.core.files import Folder
from sage.core.hosts import Host, Hosts
from sage.core.job import Job
from sage.core.progress import Reporter, Stage
from sage.core.threads import available_cores


def _lead[Result](
    host: Host, function: Callable[[Reporter], Result], queue: Any, stages: list[Stage]
) -> tuple[Result, Any]:
    reporter = RemoteReporter(queue)
    reporter.stages = stages
    return function(reporter), reporter.stages


class RayExecutor(Executor):
    def __init__(self, job: Job, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._job, self._stack, self._output = job, ExitStack(), Folder(str(job.output))
        self._sharded, self._in_cluster = job.graph.placement == "sharded", in_cluster()

    def __exit__(self, *details: Any) -> None:
        self._stack.close()

    @cached_property
    def _folder(self) -> Path | None:
        """Starts the session. A private folder if Ray is embedded."""
        return self._stack.enter_context(ray_session(self._job.train.workers, self._sharded))

    @cached_property
    def _nodes(self) -> list[dict[str, Any]]:
        """Those that take work, with the driver's last: the first leads."""
        _, ray = self._folder, load_ray()
        nodes = [node for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node["Resources"].get("CPU")] or nodes
        return sorted(nodes, key=lambda node: node["NodeID"] == ray.get_runtime_context().get_node_id())

    @cached_property
    def _relay(self) -> Relay:
        _ = self._folder
        relay = Relay(self.reporter)
        self._stack.callback(relay.close)
        return relay

    @property
    def _surroundings(self) -> Surroundings:
        embedded = self._folder is not None
        return Surroundings(self._relay.queue, sys.path * embedded, {"HOME": str(Path.home())} if embedded else {})

    @property
    def machine_memories(self) -> list[int]:
        return [int(node["Resources"].get("memory", 0)) for node in self._nodes] if self._in_cluster else []

    @cached_property
    def _hosts(self) -> Hosts:
        if not self._sharded and len(self.machine_memories) < 2:
            return Hosts()
        count = self._job.graph.shards or max(2, len(self._nodes))
        chosen = [self._nodes[number % len(self._nodes)] for number in range(count)]
        sharing = Counter(node["NodeID"] for node in chosen)
        cores = {
            it["NodeID"]: available_cores() if self._folder else int(it["Resources"].get("CPU", 1)) for it in chosen
        }
        places = [(it["NodeID"], max(1, cores[it["NodeID"]] // sharing[it["NodeID"]])) for it in chosen]
        hosts = RayHosts.start(places, self._surroundings, self._job.graph.memory, self._output)
        self._stack.callback(hosts.stop)
        if len(sharing) > 1 and not self._output.remote:
            self._check_shared(hosts)
        return hosts

    def _check_shared(self, hosts: Hosts) -> None:
        self._output.write_text(name := f".{uuid4().hex}", "")
        path = self._output.path(name)
        try:
            if not all(hosts.each(lambda _: os.path.exists(path))):
                raise JobError(
                    f"output: not every host sees {self._output}. Use a shared disk, or a URL such as s3://."
                )
        finally:
            path.unlink()

    @property
    def hosts(self) -> Hosts:
        return self._hosts

    def lead[Result](self, function: Callable[[Reporter], Result]) -> Result:
        if self.hosts.count == 1:
            return function(self.reporter)
        result, self.reporter.stages = self.hosts.one(0, _lead, function, self._relay.queue, self.reporter.stages)
        self._relay.catch_up()
        return result

    def train(self, function: Callable[[Reporter], None]) -> None:
        options = self._job.train
        gpus = self._in_cluster and options.device != "cpu" and load_ray().cluster_resources().get("GPU")
        if options.workers == 1 and not (gpus or (self._in_cluster and options.device == "cuda")):
            # On one machine the driver has all the cores, where the first host has only its share.
            self.lead(function) if self._in_cluster else function(self.reporter)
            return
        self.reporter.say(f"Training on {options.workers} Ray worker{'s' * (options.workers > 1)}.")
        try:
            train_on_workers(function, options, self._surroundings, self._folder)
        except LostProcess:
            self._relay.catch_up()
            if self._relay.errors:  # the first is the cause, and the others follow from it
                raise self._relay.errors[0] from None
            raise
        self._relay.catch_up()

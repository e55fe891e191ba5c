"""Bulk queries inside a submitted job: the first host asks, and all share the graph, the states and the work."""

import os
from collections.abc import Callable

from sage.core.progress import Reporter
from sage.query.model import Model


def ask[Result](location: str, question: Callable[[Model], Result]) -> Result:
    model = Model(location)
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return question(model)
    from sage.cluster.executor import RayExecutor

    with RayExecutor(model.job.model_copy(update={"output": location}), Reporter()) as executor:
        hosts = executor.hosts
        if hosts.count > 1:
            executor.reporter.say(f"Answering on {hosts.count} Ray actors.")
        return executor.lead(lambda _: question(Model(location, hosts)))

"""Decisions that a run takes from its graph's sizes."""

from sage.core.job import Job
from sage.planning.sizes import Sizes


def table_bytes(job: Job, sizes: Sizes, id_types: list[str]) -> float:
    from sage.training.network import input_width

    return 4 * (input_width(job) + 1) * sum(sizes.nodes[name] for name in id_types)


def working_set(job: Job, sizes: Sizes) -> float:
    """What training reads at random, and so should be in memory."""
    from sage.training.network import wanted_id_types

    described = [name for name, size in sizes.feature_bytes.items() if size]
    return sizes.list_bytes(job) + sizes.all_feature_bytes + table_bytes(job, sizes, wanted_id_types(job, described))


def is_sharded(job: Job, sizes: Sizes, machine_memories: list[int]) -> bool:
    """On one machine, mapping from disk beats asking other processes."""
    if job.graph.placement != "auto" or len(machine_memories) < 2:
        return job.graph.placement == "sharded"
    return working_set(job, sizes) > (job.graph.memory or min(machine_memories) // 2)


def least_disk_to_train(job: Job, sizes: Sizes, id_types: list[str]) -> float:
    """The weights, and a vector for each node."""
    return table_bytes(job, sizes, id_types) + 4 * sizes.node_count * min(job.model.dim or 0, job.model.hidden or 0)

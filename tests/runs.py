"""Reading what a run made, and putting jobs on disk."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from safetensors.numpy import load_file

import sage
from sage.core.files import Folder
from sage.store import versions
from sage.store.segments import Segment
from sage.training.loop import Loop
from tests.worlds import genre_of


def on_disk(tables, folder):
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet")
    return {name: str(folder / f"{name}.parquet") for name in tables}


def job_file(job, folder):
    (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    return folder / "job.yaml"


def interrupted(job, after, **options):
    """Run until so many steps have been taken, and stop as Ctrl-C would."""
    take_step, taken = Loop._take_step, iter(range(after))

    def step_or_stop(loop, batch):
        if next(taken, None) is None:
            raise KeyboardInterrupt
        return take_step(loop, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_take_step", step_or_stop)
        sage.run(job, quiet=True, **options)


def weights_of(output):
    folder = Folder(output)
    segment, pieces = Segment(folder, versions.live_version(folder)["weights"]), {}
    for file in sorted(segment.files):
        for name, values in load_file(segment.fetch(file)).items():
            pieces.setdefault(name, []).append(np.atleast_1d(values))
    return {name: np.concatenate(parts) for name, parts in pieces.items()}


def assert_same_weights(first, second, tolerance=0.0):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=tolerance, atol=tolerance, err_msg=name)


def same_group(ranked):
    """The share of results that are in their query's planted group. Chance is one in six."""
    assert len(ranked)
    return (genre_of(ranked["query"]) == genre_of(ranked["id"])).mean()


def vectors_of(table):
    return np.stack(table["embedding"].to_numpy(zero_copy_only=False))


def vectors_by_id(table):
    return dict(zip(table["id"].to_pylist(), table["embedding"].to_numpy(zero_copy_only=False), strict=True))


def exported(model, folder, space="similar", since=None):
    model.export(folder, space, since)
    return {it.name: vectors_by_id(pq.read_table(it)) for it in folder.iterdir() if not it.name.startswith("_")}


def edges_of(output):
    """A graph of one relation with times and weights, as counts of (source, target, time, weight).

    Where both ends have one type, the source is the lesser id.
    """
    graph = sage.Graph.open(output)
    lists, ids = graph.adjacency(), [it for name in graph.ranges for it in graph.ids(name).to_pylist()]
    edges = zip(lists.owners, lists.indices, lists.times, lists.weights, strict=True)
    one_type = len(graph.ranges) == 1
    return Counter((ids[a], ids[b], t, w) for a, b, t, w in edges if (ids[a] <= ids[b] if one_type else a < b))

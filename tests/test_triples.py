"""Edge tables whose rows name their relation."""

import numpy as np
import pyarrow as pa
import pytest

from sage.core.errors import DataError
from sage.core.files import Folder
from sage.core.hosts import Hosts
from sage.core.jobfile import load_job
from sage.core.progress import Reporter
from sage.store.graph import StoredGraph
from sage.store.ingest import graph_segment, ingest
from sage.store.kinds import kind_names, target_codes

FACTS = [("a", "likes", "b"), ("b", "is", "b"), ("a", "is", "b"), ("c", "7", "a")]


def stored(facts, folder):
    head, relation, tail = zip(*facts, strict=True)
    ends = {"source": {"type": "thing", "column": "head"}, "target": {"type": "thing", "column": "tail"}}
    owns = {"source": {"type": "owner", "column": "who"}, "target": {"type": "thing", "column": "what"}}
    edges = {
        "facts": {"path": pa.table({"head": head, "r": relation, "tail": tail}), "relation": "r", **ends},
        "owns": {"path": pa.table({"who": [1], "what": ["c"]}), **owns},
    }
    job = load_job({"task": "embed", "edges": edges})
    ingest(job, segment := graph_segment(job, Folder(folder)), Hosts(), Reporter(quiet=True))
    return StoredGraph(segment, job)


def listed(graph):
    ids, lists = [it for name in graph.ranges for it in graph.ids(name).to_pylist()], graph.lists()
    names = [name for _, name in kind_names(graph.relations)]
    rows = zip(lists.owners, lists.relations, lists.indices, strict=True)
    return [(ids[owner], names[code // 2], ids[other], code % 2) for owner, code, other in rows]


def test_each_fact_is_listed_at_both_ends_whatever_the_order(tmp_path):
    graph, facts = stored(FACTS, tmp_path / "one"), [*FACTS, (1, "owns", "c")]
    expected = [(*fact, 1) for fact in facts] + [(*fact[::-1], 0) for fact in facts]
    assert sorted(listed(graph), key=str) == sorted(expected, key=str)
    assert graph.codes == {"facts": range(6), "owns": range(6, 8)}
    assert stored(FACTS[::-1], tmp_path / "two").segment.content_id == graph.segment.content_id
    graph.segment.cache.forget("lists")
    assert listed(StoredGraph(graph.segment, graph.job)) == listed(graph)


def test_missing_and_unknown_relations_are_named(tmp_path):
    with pytest.raises(DataError, match="column 'r', row 4"):
        stored([*FACTS, ("a", None, "c")], tmp_path)
    relations = stored(FACTS, tmp_path).relations
    np.testing.assert_array_equal(target_codes(relations, "facts", pa.array(["likes", "7"]), 2), [4, 0])
    with pytest.raises(DataError, match=r"'like'.*Did you mean 'likes'"):
        target_codes(relations, "facts", pa.array(["like"]), 1)

"""Layer-wise passes write each state in order, whichever piece is ready first."""

import threading

import numpy as np
import pytest

from sage.core.jobfile import load_job
from sage.core.progress import Reporter
from sage.core.threads import using_threads
from sage.inference import sweep
from sage.inference.states import Pass, States
from sage.pipeline import Run
from tests.worlds import shop_job


@pytest.mark.parametrize("threads", [1, 4])
def test_rows_lie_in_order_and_those_never_computed_are_zero(shop, tmp_path, monkeypatch, threads):
    monkeypatch.setattr(sweep, "_NODES_A_CHUNK", 7)
    graph = Run(load_job(shop_job(shop, tmp_path), {}), Reporter(quiet=True), "ingest").ingest()
    items, overtaken = graph.ranges["item"], threading.Event()

    def compute(chunk, states):
        if chunk.positions[0] == 0 and threads > 1:
            assert overtaken.wait(60)
        if chunk.positions[0] > 100:
            overtaken.set()
        values = 1 + chunk.positions[:, None].astype(np.float32)
        return {"all": values, f"own/{chunk.node_type}": values} | (
            {"some": values} if chunk.node_type == "item" else {}
        )

    with using_threads(threads):
        stored = sweep.sweep(graph, graph.lists("all"), [Pass(list(graph.ranges), compute)], States({})).stored
    positions = np.arange(graph.num_nodes)
    assert (stored["all"].values[:, 0] == 1 + positions).all()
    assert (stored["some"].values[:, 0] == (1 + positions) * np.isin(positions, items)).all()
    for name, span in graph.ranges.items():
        assert stored[f"own/{name}"].first == span.start
        assert (stored[f"own/{name}"].values[:, 0] == 1 + np.array(span)).all()

"""Weights and training state on disk: safetensors, with id tables in files by partition."""

from collections.abc import Callable
from functools import partial
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from sage.store.graph import StoredGraph
from sage.store.segments import Segment
from sage.training.id_tables import MappedTable, make_table, save_table, stored_rows
from sage.training.network import Network

SHARED = "shared.safetensors"


def save_weights(
    segment: Segment, graph: StoredGraph, network: Network, about: dict[str, Any], more: dict[str, Tensor] | None = None
) -> None:
    with segment.writing(SHARED, mirrored=False) as path:
        save_file({name: it.detach().cpu().clone() for name, it in (network.tensors() | (more or {})).items()}, path)
    for name in network.id_types:
        save_table(segment, graph, name, network.tables[f"ids/{name}"])
    segment.finish(about)


def restore_weights(segment: Segment, graph: StoredGraph, network: Network) -> dict[str, Tensor]:
    """Returns the tensors other than id tables."""
    tensors, width = load_file(segment.fetch(SHARED)), network.inputs.width
    network.restore(tensors)
    for name in network.id_types:
        network.tables.pop(f"ids/{name}", None)  # so that there are never two
        network.tables[f"ids/{name}"] = make_table(graph, name, width, partial(stored_rows, segment, width))
    network.place(network.device)
    return tensors


def load_network(graph: StoredGraph, weights: Segment, make: Callable[..., Network], mapped: bool = False) -> Network:
    """With `mapped` id tables it can embed a few nodes at once, but cannot be trained or moved."""
    network = make(graph, weights.manifest["id_types"], weights.manifest["outputs"])
    if mapped:
        network.restore(load_file(weights.fetch(SHARED)))
        network.tables |= {f"ids/{name}": MappedTable(weights, graph, name) for name in network.id_types}
    else:
        restore_weights(weights, graph, network)
    return network.eval()


class Checkpoints:
    """The checkpoints on the way to one weights segment. Its name is a hash of the job, so none is stale.

    A `step` checkpoint is resumed from; a `kept` one has the weights that early stopping may go back to.
    """

    def __init__(self, weights: Segment, graph: StoredGraph) -> None:
        self._output, self._graph = weights.output, graph
        self._name = f"checkpoints/{weights.name.rpartition('/')[2]}"

    def _segment(self, kind: str, step: int) -> Segment:
        return Segment(self._output, f"{self._name}/{kind}-{step:012d}")

    def _steps(self, kind: str) -> list[int]:
        return [int(name[len(kind) + 1 :]) for name in (self._output / self._name).names() if name.startswith(kind)]

    def _remove(self, kind: str, *spared: int) -> None:
        for step in set(self._steps(kind)) - set(spared):
            self._segment(kind, step).folder.remove("manifest.json")  # first, so that no half of one looks whole
            self._segment(kind, step).folder.remove()

    def latest(self) -> Segment | None:
        segments = (self._segment("step", step) for step in reversed(self._steps("step")))
        return next((segment for segment in segments if segment.complete), None)

    def save(self, step: int, network: Network, about: dict[str, Any], more: dict[str, Tensor]) -> None:
        save_weights(self._segment("step", step), self._graph, network, about, more)
        self._remove("step", step)

    def keep(self, step: int, network: Network) -> None:
        save_weights(self._segment("kept", step), self._graph, network, {})
        latest = self.latest()
        self._remove("kept", step, latest.manifest["stopping"]["kept_step"] if latest else step)

    def restore(self, segment: Segment, network: Network) -> dict[str, Tensor]:
        return restore_weights(segment, self._graph, network)

    def go_back(self, step: int, network: Network) -> None:
        self.restore(self._segment("kept", step), network)

    def clear(self) -> None:
        self._output.remove(self._name)

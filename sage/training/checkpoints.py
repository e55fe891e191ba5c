"""Weights and training state on disk: safetensors, with id tables in files by partition."""

import math
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sage.store.graph import StoredGraph
from sage.store.layout import Layout, partition_runs
from sage.store.segments import Segment
from sage.training.network import Network

_BYTES_A_FILE = 64 << 20


def save_tensors(segment: Segment, tensors: dict[str, Tensor], layout: Layout, about: dict[str, Any]) -> None:
    files: dict[str, dict[str, Tensor]] = {"shared": {}}
    for name, values in tensors.items():
        *_, kind, node_type, _ = ["", "", *name.split("/")]
        if kind != "ids":
            files["shared"][name] = values
            continue
        first = layout.ranges[node_type].start
        table_bytes = tensors[f"{name.rpartition('/')[0]}/values"].nbytes
        for run in partition_runs(math.ceil(table_bytes / _BYTES_A_FILE)):
            span = layout.span(node_type, *run)
            part = files.setdefault(f"ids/{node_type}/part-{run[0]:04d}-{run[1]:04d}", {})
            part[name] = values[span.start - first : span.stop - first]
    for file, content in files.items():
        with segment.writing(f"{file}.safetensors") as path:
            save_file({name: values.detach().cpu().clone() for name, values in content.items()}, path)
    segment.finish(about)


def load_tensors(segment: Segment) -> dict[str, Tensor]:
    pieces: dict[str, list[Tensor]] = {}
    for file in sorted(segment.manifest["files"]):
        for name, values in load_file(segment.fetch(file)).items():
            pieces.setdefault(name, []).append(values)
    return {name: torch.cat(parts) if len(parts) > 1 else parts[0] for name, parts in pieces.items()}


def load_network(graph: StoredGraph, weights: Segment) -> Network:
    network = Network(graph, weights.manifest["id_types"], weights.manifest["outputs"])
    network.restore(load_tensors(weights))
    return network.eval()


class Checkpoints:
    """The checkpoints on the way to one weights segment. Its name is a hash of the job, so none is stale."""

    def __init__(self, weights: Segment, layout: Layout) -> None:
        self._output, self._layout = weights.output, layout
        self._name = f"checkpoints/{weights.name.rpartition('/')[2]}"

    def _all(self) -> list[Segment]:
        return [Segment(self._output, f"{self._name}/{step}") for step in (self._output / self._name).names()]

    def latest(self) -> Segment | None:
        return next((segment for segment in reversed(self._all()) if segment.complete), None)

    def save(self, step: int, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
        segment = Segment(self._output, f"{self._name}/step-{step:012d}")
        save_tensors(segment, tensors, self._layout, about)
        for older in self._all():
            if older.name < segment.name:
                older.folder.remove()

    def clear(self) -> None:
        self._output.remove(self._name)

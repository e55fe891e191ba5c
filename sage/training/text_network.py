"""Everything that a text task learns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from sage.core.seeds import derive, mix
from sage.nn.tables import RowTable
from sage.nn.text.frozen import FrozenEncoder, frozen_encoder
from sage.nn.text.sequences import FEATURES, WordInputs
from sage.store.graph import StoredGraph
from sage.training.network import Network

_INITIAL_LENGTH = 0.2


def encoder_of(graph: StoredGraph) -> FrozenEncoder | None:
    options = graph.job.text
    return frozen_encoder(options.encoder, options.encoder_layers) if options and options.encoder else None


class TextNetwork(Network):
    """`inputs` gives each word a vector. `build` makes the `encoder` that reads those, and the task's `head`."""

    inputs: Any
    encoder: Any
    head: Any

    def __init__(self, graph: StoredGraph, outputs: int, build: Callable[[], tuple[nn.Module, nn.Module]]) -> None:
        nn.Module.__init__(self)
        job, frozen = graph.job, encoder_of(graph)
        self.id_types, self.outputs, self.tables = [], outputs, {}
        self.device, self.features = torch.device("cpu"), None
        with torch.random.fork_rng([]):
            torch.manual_seed(derive(job.seed, "weights"))
            width = frozen.width if frozen else 0
            self.inputs = WordInputs(job.model.hidden or 0, width, job.model.dropout or 0.0, self.tables)
            self.encoder, self.head = build()

    def make_tables(self, graph: StoredGraph) -> None:
        keys = mix(np.arange(graph.node_types["word"]["token_count"] + 1, dtype=np.uint64))
        self.tables[FEATURES] = RowTable.random(
            keys, self.inputs.width, _INITIAL_LENGTH, derive(graph.job.seed, "tables")
        )

"""Everything that is learned: inputs, edge gates and the encoder."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sage.core.blocks import Array, Batch, Block
from sage.core.errors import JobError
from sage.core.job import Job
from sage.core.memory import budget
from sage.core.seeds import derive, mix
from sage.nn.encoder import Encoder, Shape
from sage.nn.history import HistoryEncoder
from sage.nn.inputs import InputBatch, Inputs
from sage.nn.registry import encoder_class
from sage.nn.tables import RowTable
from sage.store.graph import StoredGraph, has_features
from sage.training.id_tables import make_table, random_rows


@dataclass(frozen=True)
class RawRows:
    """Dense features of a batch's nodes: `cached` ones are rows of the device's table, the rest are `copied`."""

    cached: list[Array]
    copied: list[Array]


@dataclass(frozen=True)
class Sampled:
    """A batch with what its first layer reads. With no `inputs` it reads the whole feature table."""

    batch: Batch
    inputs: InputBatch | RawRows | None
    gates: list[InputBatch | None]


def input_width(job: Job) -> int:
    width = job.model.hidden if job.text else encoder_class(job).input_width(job)
    assert width
    return width


def wanted_id_types(job: Job, described: list[str]) -> list[str]:
    """The node types that get an id table if there is room. Those that are `described` have features."""
    if encoder_class(job).reads_inputs != "sum":
        return job.node_types
    if isinstance(job.model.ids, list):
        return list(job.model.ids)
    if job.task == "classify-graphs":  # no node of a new graph has been seen
        return []
    chosen = job.node_types if job.model.ids else []
    if job.predicts_links and job.query_type != job.candidate_type and job.task != "complete":
        return [name for name in chosen if name != job.query_type]  # from history, so that new ones are as good as old
    return [name for name in chosen if job.predicts_links or job.model.ids is True or name not in described]


def _check_size(graph: StoredGraph) -> None:
    kind, name = encoder_class(graph.job), graph.job.model.name
    if graph.num_nodes > kind.most_nodes:
        raise JobError(
            f"model.name: {name} takes at most {kind.most_nodes:,} nodes, and this graph has {graph.num_nodes:,}. "
            f"Use {kind.larger}."
        )
    if graph.sharded and kind.most_nodes < Encoder.most_nodes:
        raise JobError(f"model.name: {name} needs the whole graph at once. Set graph.placement: replicated.")


def choose_id_types(graph: StoredGraph) -> tuple[list[str], list[str]]:
    """The node types that get an id table, and those that `auto` leaves out for lack of memory."""
    job, types, dropped = graph.job, graph.node_types, list[str]()
    if job.text:
        return [], []
    chosen = wanted_id_types(job, [name for name in types if has_features(types[name])])
    _check_size(graph)
    if job.model.min_degree and (job.task != "classify-nodes" or encoder_class(job).reads_inputs != "sum"):
        raise JobError(f"model.min_degree does not apply to {job.model.name} in the task {job.task}. Remove it.")
    if job.task == "classify-graphs" or encoder_class(job).reads_inputs != "sum":
        return chosen, dropped
    room = budget() / 2 * graph.hosts.count
    size = {name: 4 * (input_width(job) + 1) * types[name]["count"] for name in chosen}
    while job.model.ids == "auto" and sum(size[name] for name in chosen) > room:
        dropped.append(max(chosen, key=lambda name: (has_features(types[name]), size[name])))
        chosen.remove(dropped[-1])
    if not chosen and encoder_class(job).needs_inputs and not any(map(has_features, types.values())):
        cause = f"id tables for {', '.join(dropped)} do not fit in memory" if dropped else "`model.ids` is off"
        raise JobError(
            f"The model would have no input: {cause}, and no node has features. "
            "Add features, lower model.dim, raise graph.memory or set model.ids: true."
        )
    return chosen, dropped


class Network(nn.Module):
    def __init__(self, graph: StoredGraph, id_types: list[str], outputs: int) -> None:
        super().__init__()
        job, types = graph.job, graph.node_types
        self.id_types, self.outputs, self.tables = id_types, outputs, dict[str, RowTable]()
        kind, only = encoder_class(job), next(iter(types.values()))
        self.described = [name for name, about in types.items() if has_features(about) and kind.reads_inputs != "ids"]
        # One type with only dense features needs no input layer: the first layer reads the mapped table.
        self.raw = len(types) == 1 and not id_types and not only["token_count"] and kind is not HistoryEncoder
        self.raw &= job.task != "complete"
        width, apart = only["dense_width"] if self.raw else input_width(job), kind.reads_inputs == "apart"
        assert job.model.hidden and job.model.fanouts and job.model.aggregator
        shape = Shape(
            *(width * (1 + apart), job.model.hidden, outputs, len(job.model.fanouts), graph.num_codes),
            *(job.model.aggregator, job.model.dropout or 0.0, job.model.options),
            *(graph.num_nodes, job.model.readout if job.memberships else None, not self.raw),
            weights=job.model.weights or "basis",
            bases=job.model.bases,
            edge_dropout=job.model.edge_dropout or 0.0,
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(derive(job.seed, "weights"))
            self.encoder = kind(shape)
            dense = {
                name: about["dense_width"] * (name in self.described and not self.raw) for name, about in types.items()
            }
            self.inputs = Inputs(width, dense, self.tables, apart)
            dense = {f"edges/{name}": about.get("dense_width", 0) for name, about in graph.relations.items()}
            self.gates = Inputs(self.encoder.edge_width or 1, dense, self.tables)
        self.device = torch.device("cpu")
        self.features: Tensor | None = None

    def spaces(self, node_type: str, outputs: np.ndarray) -> dict[str, np.ndarray] | None:
        """What to export of the last layer's outputs, by state; None for the usual spaces."""
        return None

    def make_tables(self, graph: StoredGraph) -> None:
        seed, length = derive(graph.job.seed, "tables"), self.encoder.initial_length
        for name in self.id_types:
            make = partial(random_rows, self.inputs.width, length, seed)
            self.tables[f"ids/{name}"] = make_table(graph, name, self.inputs.width, make)
        owners = {name: (graph.node_types[name], self.inputs.width, length) for name in self.described}
        owners |= {
            f"edges/{name}": (about, self.gates.width, 1.0 if self.encoder.edge_width else 0.01)
            for name, about in graph.relations.items()
        }
        for name, (about, width, length) in owners.items():
            if about.get("token_count"):
                keys = mix(np.arange(about["token_count"], dtype=np.uint64) + np.uint64(derive(name)))
                self.tables[f"tokens/{name}"] = RowTable.random(keys, width, length, seed)

    def place(self, device: torch.device) -> None:
        self.to(device)
        self.device = device
        for table in self.tables.values():
            table.to(device)

    def on_cpu(self) -> Network:
        """To be sent to hosts, which may have no GPU, and have their own features."""
        copy = deepcopy(self, {id(self.features): None})
        copy.place(torch.device("cpu"))
        return copy

    def tensors(self) -> dict[str, Tensor]:
        """All weights but the id tables, by name, sharing their memory."""
        found = {f"dense/{name}": values for name, values in self.state_dict().items()}
        for name, table in self.tables.items():
            if name.startswith("tokens/"):
                found |= {f"{name}/values": table.values, f"{name}/squares": table.squares}
        return found

    def restore(self, tensors: dict[str, Tensor]) -> None:
        dense = {name[6:]: values for name, values in tensors.items() if name.startswith("dense/")}
        try:
            self.load_state_dict(dense)
        except RuntimeError as error:
            problem = " ".join(str(error).split())[:300]
            raise JobError(f"The model's class no longer fits its weights ({problem}). Run the job again.") from None
        for name in tensors:
            if name.startswith("tokens/") and name.endswith("/values"):
                table = name.removesuffix("/values")
                self.tables[table] = RowTable(tensors[name], tensors[f"{table}/squares"])

    def edge_gates(self, rows: InputBatch) -> Tensor:
        """From 0 to 2; 1 for an edge without features. For an encoder with an `edge_width`, rows that wide."""
        values: Tensor = self.gates(rows, self.device)
        return values if self.encoder.edge_width else 2 * torch.sigmoid(values[:, 0])

    def gated(self, block: Block, rows: InputBatch | None) -> Block:
        if rows is None:
            return block
        gates = self.edge_gates(rows)
        if self.encoder.edge_width:
            return replace(block, features=gates)
        return replace(block, weights=gates if block.weights is None else gates * block.weights)

    def first_states(self, inputs: InputBatch | RawRows | None) -> Tensor:
        if isinstance(inputs, InputBatch):
            return self.inputs(inputs, self.device)
        assert self.features is not None
        if inputs is None:
            return self.features
        (hits, slots), (misses, values) = inputs.cached, inputs.copied
        if not len(hits):
            return torch.as_tensor(values)
        states = values.new_empty((len(hits) + len(misses), values.shape[1]))
        states[hits], states[misses] = self.features[slots], values
        return torch.as_tensor(states)

    def forward(self, sampled: Sampled) -> Tensor:
        """The encoder's output for each seed."""
        blocks = [self.gated(*pair) for pair in zip(sampled.batch.blocks, sampled.gates, strict=True)]
        outputs: Tensor = self.encoder(self.first_states(sampled.inputs), blocks)
        return outputs.float()

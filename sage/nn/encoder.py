"""What a model is."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.job import Job
from sage.nn.readout import Readout


@dataclass(frozen=True)
class Shape:
    """The sizes that an encoder is built for. `outputs` is `model.dim`, or the number of classes.

    Inputs are `projected` if they are already a learned linear map of the ids and features.
    """

    inputs: int
    hidden: int
    outputs: int
    layers: int
    relations: int = 2
    aggregator: str = "mean"
    dropout: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)
    nodes: int = 0
    readout: str | None = None
    projected: bool = False
    weights: str = "basis"
    bases: int | None = None
    edge_dropout: float = 0.0

    @property
    def widths(self) -> list[int]:
        """The width before each layer, and after the last."""
        return [self.inputs, *[self.hidden] * (self.layers - 1), self.outputs]


class Encoder(nn.Module):
    """A stack of layers, one for each fanout. Subclass it and write `layer`.

    Sage builds each node's input from its id and features, samples the blocks, and calls the
    layers: on batches in training, and a layer at a time over the whole graph for export.
    """

    # Settings that this model takes where the job names none: by task or "*", then by section.
    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {}
    # Whether the layers accept blocks that are not relabelled.
    fused = False
    # Whether all heavy work goes through `sage.nn.ops` and `sage.nn.fused`, so that torch needs no threads.
    threads_itself = False
    # The length that rows of id and token tables start with.
    initial_length = 0.1
    # What `train.weight_decay: auto` is where labels are few.
    decay = 0.01
    # Whether export samples neighbours as training did, in place of reading them all.
    samples_for_export = False
    # The tasks that it can do; empty for any.
    tasks: ClassVar[tuple[str, ...]] = ()
    # Whether it can embed a node that training never saw, and if not, a model that can.
    inductive, instead = True, "graphsage"
    # The most nodes that it can take, and a model that takes more.
    most_nodes, larger = 1 << 62, "graphsage"
    # A block's sources, beside its destinations. Blocks of `everyone` and `self` have no edges.
    reads: ClassVar[Literal["neighbours", "everyone", "self"]] = "neighbours"
    # If above 0, it has this many layers whatever `model.fanouts` says.
    fixed_layers = 0
    # A node's input: its id's row plus its features', that row alone, or the two side by side.
    reads_inputs: ClassVar[Literal["sum", "ids", "apart"]] = "sum"
    # Whether blocks must have `degrees`.
    reads_degrees = False
    # If above 0, edge features come as `block.features`, this wide, in place of gating `block.weights`.
    edge_width = 0
    # Whether it needs ids or features.
    needs_inputs = True

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        if shape.readout:
            self.pool_graphs = Readout(shape.readout, shape.outputs)

    @classmethod
    def check(cls, job: Job) -> None:
        """Raise a JobError, before any data is read, for settings that cannot work."""

    @classmethod
    def input_width(cls, job: Job) -> int | None:
        """Of id and token tables."""
        return job.model.hidden

    def observe(self, matrix: Any, seed: int) -> None:
        """A model that reads `everyone` gets the graph, as a symmetric SciPy matrix, before training."""

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        """From the sources' states, destinations first, to the destinations': (block.num_dst, width)."""
        raise TypeError(f"{type(self).__name__} must define layer(depth, h, block)")

    def readout(self, h: Tensor, block: Block) -> Tensor:
        """For `classify-graphs`: a row for each graph, from the rows of h that the block lists for it."""
        pooled: Tensor = self.pool_graphs(h, block)
        return pooled

    def narrowing(self) -> tuple[Tensor, Tensor, Tensor] | None:
        """(A, B, b), if the last layer is A h[v] + B mean(h[u]) + b and much narrower than h.

        Export then keeps A h + b and B h, and not the wider h.
        """
        return None

    def forward(self, h: Tensor, blocks: list[Block]) -> Tensor:
        for depth, block in enumerate(blocks):
            h = self.layer(depth, h, block)
        return h

"""What a model is."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from sage.core.blocks import Block


@dataclass(frozen=True)
class Shape:
    """The sizes that an encoder is built for. `outputs` is `model.dim`, or the number of classes."""

    inputs: int
    hidden: int
    outputs: int
    layers: int
    relations: int = 2
    aggregator: str = "mean"
    dropout: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)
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
    # Whether export samples neighbours as training did, in place of reading them all.
    samples_for_export = False
    # Whether it can embed a node that training never saw.
    inductive = True

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        """From the sources' states, destinations first, to the destinations': (block.num_dst, width)."""
        raise TypeError(f"{type(self).__name__} must define layer(depth, h, block)")

    def forward(self, h: Tensor, blocks: list[Block]) -> Tensor:
        for depth, block in enumerate(blocks):
            h = self.layer(depth, h, block)
        return h

"""Sampling and training as Sage does them, for any library that gives blocks and layers."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from bench.speed.measure import Sample, Turns, each_timed, warmed
from bench.speed.workspace import LEARNING_RATE, SHAPES, Shape, Workspace


class Library(ABC):
    """A graph in a peer's own form. Its blocks run from the outermost hop inward."""

    device = torch.device("cpu")

    def __init__(self, work: Workspace, graph: str, shape: str) -> None:
        self.work, self.name, self.shape = work, graph, SHAPES[shape]
        self.prepare(self.tensor("indptr"), self.tensor("indices"))

    def tensor(self, name: str) -> Tensor:
        return torch.from_numpy(self.work.array(self.name, name))

    @abstractmethod
    def prepare(self, indptr: Tensor, indices: Tensor) -> None: ...

    @abstractmethod
    def sample(self, seeds: Tensor) -> Any: ...

    def batches(self, seeds: list[Tensor]) -> Iterator[Any]:
        return map(self.sample, seeds)

    @abstractmethod
    def edges(self, batch: Any) -> dict[str, float]: ...

    @abstractmethod
    def blocks(self, batch: Any) -> tuple[Tensor, list[Any]]:
        """The input nodes and the blocks."""

    @abstractmethod
    def layer(self, inputs: int, outputs: int) -> nn.Module:
        """Called with (block, h)."""

    def model(self) -> nn.Module:
        return GraphSage(self, self.shape)

    def seeds(self, batches: int) -> list[Tensor]:
        return [torch.from_numpy(it).to(self.device) for it in self.work.seeds(self.name, batches)]

    def sampling(self) -> Turns:
        seeds = self.seeds(self.shape.batches_to_sample)
        return warmed(lambda: each_timed(self.batches(seeds), self.edges))

    def training(self) -> Turns:
        """The first turn trains as long as Sage does, for the loss. Later ones are warm, and so can be short."""
        features, labels = (self.tensor(name).to(self.device) for name in ("features", "labels"))
        steps = self.shape.steps
        torch.manual_seed(0)
        model, seeds = self.model().to(self.device), self.seeds(steps)
        optimiser = torch.optim.Adam(model.parameters(), fused=torch.__version__ >= "2.4")

        def run(count: int, warm: int) -> tuple[float, list[float]]:
            losses, clock = [], [time.perf_counter()]
            for step, batch in enumerate(self.batches(seeds[:count])):
                nodes, blocks = self.blocks(batch)
                loss = nn.functional.cross_entropy(model(blocks, features.index_select(0, nodes)), labels[seeds[step]])
                loss.backward()
                optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
                optimiser.step()
                optimiser.zero_grad()
                losses.append(loss.item())
                clock.append(time.perf_counter())
            return (clock[-1] - clock[warm]) / (count - warm), losses

        seconds, losses = run(steps, self.shape.warm)
        while True:
            yield Sample(seconds, {"loss": statistics.fmean(losses[steps // 2 :])})
            seconds, _ = run(steps // 3, 0)


def glorot(layer: nn.Module, inputs: int, outputs: int) -> nn.Module:
    """Sage's initial weights, so that losses can be compared after a few steps."""
    bound = (12 / (inputs + outputs)) ** 0.5
    for values in layer.parameters():
        nn.init.uniform_(values, -bound, bound) if values.dim() > 1 else nn.init.zeros_(values)
    return layer


class GraphSage(nn.Module):
    def __init__(self, library: Library, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            glorot(library.layer(inputs, outputs), 2 * inputs, outputs) for inputs, outputs in pairwise(shape.widths)
        )

    def forward(self, blocks: list[Any], h: Tensor) -> Tensor:
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            h = layer(block, h).relu_()
        return self.layers[-1](blocks[-1], h)

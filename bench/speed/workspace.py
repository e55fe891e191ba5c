"""Where inputs lie, and the shapes of the work. Peers' environments import this, so it needs only NumPy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "bench" / ".work"
BATCH, CLASSES, FEATURES, WIDE_FEATURES = 1024, 47, 100, 768
LEARNING_RATE = 0.003
WALK_ORIGINS, WALK_LENGTH, WALK_RESTART = 4096, 2, 0.5
K = 20
GRAPHS = {"power-law": "power-law graph", "gowalla": "Gowalla"}
GPU_STEPS, GPU_WARM = 200, 20
WALKS_TO_TIME = 600  # from each origin, over all the batches of a turn


@dataclass(frozen=True)
class Shape:
    """A model to train for `steps`, of which the first `warm` are not timed. With `walks` it is PinSage."""

    fanouts: tuple[int, ...]
    hidden: int
    steps: int
    warm: int
    batches_to_sample: int = 0
    walks: int = 0

    @property
    def title(self) -> str:
        return "PinSage step" if self.walks else f"GraphSAGE step {list(self.fanouts)}, hidden {self.hidden}"

    @property
    def widths(self) -> list[int]:
        return [FEATURES, *[self.hidden] * (len(self.fanouts) - 1), CLASSES]


SHAPES = {
    "large": Shape((15, 10, 5), 256, steps=10, warm=2, batches_to_sample=15),
    "small": Shape((25, 10), 128, steps=20, warm=2, batches_to_sample=60),
    "pinsage": Shape((10, 5), 128, steps=20, warm=2, walks=50),
}


def node_ids(nodes: np.ndarray) -> np.ndarray:
    """The ids in the tables. They are not row numbers, so whoever reads the tables must map them."""
    return nodes.astype(np.int64) * 10 + 7


@dataclass(frozen=True)
class Workspace:
    quick: bool

    @property
    def folder(self) -> Path:
        return WORK / ("speed-quick" if self.quick else "speed-full")

    @property
    def results(self) -> Path:
        return self.folder if self.quick else ROOT / "docs" / "results"

    def data(self, name: str) -> Path:
        return self.folder / "data" / name

    def output(self, name: str) -> Path:
        return self.folder / "runs" / name

    def array(self, graph: str, name: str) -> np.ndarray:
        return np.load(self.data(graph) / f"{name}.npy")

    def seeds(self, graph: str, batches: int, size: int = BATCH, seed: int = 0) -> list[np.ndarray]:
        """Batches of training nodes, the same for every contender."""
        nodes, random = self.array(graph, "train"), np.random.default_rng(seed)
        return [random.choice(nodes, size, replace=False) for _ in range(batches)]

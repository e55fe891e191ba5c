"""Models whose vectors are rows of the id tables: the classic embeddings."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, PositiveInt
from torch import Tensor

from sage.core.blocks import Block
from sage.core.job import Job
from sage.core.sections import Section
from sage.nn.encoder import Encoder
from sage.nn.ops import own_rows
from sage.nn.options import read_options

Bias = Annotated[float, Field(ge=0.01, le=100)]


class Lookup(Encoder):
    """It reads no features and no neighbours, so a node that training never saw has no vector."""

    tasks = ("embed",)
    reads, reads_inputs = "self", "ids"
    inductive, instead = False, "sage"
    fused = threads_itself = True
    fixed_layers = 1
    options: ClassVar[type[Section]] = Section

    @classmethod
    def check(cls, job: Job) -> None:
        read_options(cls.options, job.model.options)

    @classmethod
    def input_width(cls, job: Job) -> int | None:
        return job.model.dim

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        return own_rows(h, block)


class WalkOptions(Section):
    length: int = Field(default=40, ge=2)
    window: PositiveInt = 3


class BiasedWalkOptions(WalkOptions):
    p: Bias = 1.0
    q: Bias = 0.5


class DeepWalk(Lookup):
    """Perozzi et al. 2014: skip-gram with negative sampling on random walks.

    A row is [vector | context], and a node's output is their sum, in which the noise of each partly cancels.
    """

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "*": {"train": {"batch_size": 256, "negatives": 1, "table_learning_rate": 2.0, "weight_decay": "auto"}}
    }
    options: ClassVar[type[WalkOptions]] = WalkOptions
    initial_length = 0.03

    @classmethod
    def input_width(cls, job: Job) -> int:
        return 2 * (job.model.dim or 0)

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        vectors, contexts = own_rows(h, block).chunk(2, dim=1)
        return vectors + contexts


class Node2Vec(DeepWalk):
    """Grover and Leskovec 2016: a walk steps back with odds 1 / p, stays near with odds 1, and leaves with 1 / q."""

    options = BiasedWalkOptions


class Solved(Lookup):
    """Its vectors come from one factorisation, `method` in `sage.manifold.methods`, and it takes no steps."""

    method: ClassVar[str]
    most_nodes, larger = 1_000_000, "deepwalk"


class LandmarkOptions(Section):
    landmarks: int = Field(default=512, ge=2)


class IsomapOptions(LandmarkOptions):
    neighbours: PositiveInt = 10


class Pca(Solved):
    method = "pca"


class Mds(Solved):
    method, options, most_nodes = "mds", LandmarkOptions, 500_000


class Isomap(Solved):
    method, options, most_nodes, larger = "isomap", IsomapOptions, 50_000, "mds"


class Lle(Solved):
    method, most_nodes, larger = "lle", 8_000, "laplacian"


class Laplacian(Solved):
    method = "laplacian"

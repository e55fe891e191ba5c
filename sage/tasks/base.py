"""What a task provides."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from sage.core.adjacency import Adjacency
from sage.core.job import Job
from sage.core.progress import Reporter
from sage.core.seeds import derive
from sage.store.graph import StoredGraph
from sage.store.segments import Segment
from sage.training.feed import Feed
from sage.training.network import Network
from sage.training.workers import Workers


class Task(ABC):
    """A network and the view of the graph that it trains on, or was trained on."""

    # Settings that neither the job nor its model names, by section.
    defaults: ClassVar[dict[str, dict[str, Any]]]
    metric: str
    # In cross-validation, the fold that is held out as `test`.
    fold: int | None = None

    def __init__(self, graph: StoredGraph, view: str, network: Network) -> None:
        self.graph, self.view, self.network, self.job = graph, view, network, graph.job

    @property
    def adjacency(self) -> Adjacency:
        return self.graph.adjacency(self.view)

    @cached_property
    def feed(self) -> Feed:
        return Feed(self.graph, self.adjacency, self.network)

    @classmethod
    def settled(cls, job: Job) -> Job:
        """The job checked for this task, and with the settings that follow from others. Defaults come after."""
        return job

    @classmethod
    def network_for(cls, graph: StoredGraph, id_types: list[str], outputs: int) -> Network:
        return Network(graph, id_types, outputs)

    @classmethod
    @abstractmethod
    def outputs(cls, graph: StoredGraph) -> int:
        """The width of the encoder's last layer."""

    @abstractmethod
    def length(self) -> tuple[int, int]:
        """The steps in an epoch, and the steps to train for if the job does not say. 0 is none, whatever it says."""

    @property
    def weight_decay(self) -> float:
        given = self.job.train.weight_decay
        return 0.0 if given == "auto" else given or 0.0

    def start(self) -> None:
        """Work out, before the first step, the weights that do not start at random."""
        if self.network.encoder.reads == "everyone":
            from sage.manifold.spectra import symmetric_matrix

            self.network.encoder.observe(symmetric_matrix(self.adjacency), derive(self.job.seed, "observe"))

    @property
    @abstractmethod
    def can_validate(self) -> bool: ...

    @abstractmethod
    def batch(self, step: int, workers: Workers) -> Any: ...

    @abstractmethod
    def loss(self, batch: Any) -> Tensor: ...

    @abstractmethod
    def validate(self) -> np.ndarray: ...

    @property
    def tunes(self) -> bool:
        return self.job.predicts_links

    def tune(self) -> dict[str, Any]:
        """Fit what is not trained to the validation data, and return it as JSON."""
        return {}

    @abstractmethod
    def measure(self, part: str, tuning: dict[str, Any], model: Segment | None = None) -> dict[str, Any] | None:
        """The report's figures on `valid` or `test`, or None if that is empty. `model` holds an export to use.

        `sage.evaluation.terms.Terms.figures` gives them their form.
        """

    @abstractmethod
    def export(self, tuning: dict[str, Any], model: Segment, reporter: Reporter) -> None:
        """Write what queries need into the segment, and note its description in `model.about`."""

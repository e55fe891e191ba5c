"""The tasks that a job can name, and the defaults that complete it."""

from typing import Any

from sage.core.errors import JobError
from sage.core.job import Job
from sage.core.plugins import load_class
from sage.nn.convolutions import REGULARISED
from sage.nn.history import HistoryEncoder
from sage.nn.lookup import DeepWalk, Solved
from sage.nn.planetoid import Planetoid
from sage.nn.registry import encoder_class
from sage.retrieval.index import check_factory
from sage.sampling.registry import SAMPLERS, sampler_class
from sage.tasks.base import Task

TASKS = {
    "recommend": "sage.tasks.links:LinkTask",
    "embed": "sage.tasks.links:LinkTask",
    "classify-nodes": "sage.tasks.classify:ClassifyNodes",
    "complete": "sage.tasks.complete:Complete",
    "entail": "sage.tasks.text.entail:Entail",
    "label-roles": "sage.tasks.text.roles:LabelRoles",
    "tag": "sage.tasks.text.tags:Tag",
    "extract-relations": "sage.tasks.text.relations:ExtractRelations",
    "translate": "sage.tasks.text.translate:Translate",
    "classify-graphs": "sage.tasks.whole_graphs:ClassifyGraphs",
}
# Models that are not trained as their task's others are.
_BY_MODEL = {
    DeepWalk: "sage.tasks.lookups:WalkTask",
    Solved: "sage.tasks.lookups:SolvedTask",
    Planetoid: "sage.tasks.planetoid:PlanetoidTask",
}
_COMMON = {
    "model": {"dim": 128, "hidden": 128, "aggregator": "mean"},
    "samplers": {"traverse": "edges", "neighbours": "weighted", "negatives": "degree"},
    "train": {"weight_decay": 0.0, "warmup": 0.0, "table_learning_rate": 0.1, "hard_negatives": 0},
}
_BY_LOSS: dict[str | None, Any] = {"logistic": {"train": {"learning_rate": 0.003, "table_learning_rate": 0.1}}}


def _with_defaults(job: Job, *sources: dict[str, Any]) -> Job:
    for defaults in sources:
        job = job.model_copy(update={name: getattr(job, name).with_defaults(it) for name, it in defaults.items()})
    return job


def task_class(job: Job) -> type[Task]:
    own = (name for model, name in _BY_MODEL.items() if not job.text and issubclass(encoder_class(job), model))
    found: type[Task] = load_class(next(own, job.task), TASKS, "task")
    return found


def completed(job: Job) -> Job:
    """The job with every default filled in, and its classes known to load."""
    if job.text:
        return _with_defaults(task_class(job).settled(job), task_class(job).defaults, _COMMON)
    job = task_class(job).settled(job)
    encoder = encoder_class(job)
    if job.model.name == "sage" and job.task == "classify-nodes":
        job = _with_defaults(job, REGULARISED)
    job = _with_defaults(job, encoder.defaults.get(job.task, {}), encoder.defaults.get("*", {}))
    job = _with_defaults(job, _BY_LOSS.get(job.train.loss, {}), task_class(job).defaults, _COMMON)
    for role in SAMPLERS:
        sampler_class(job, role)
    check_factory(job.index, job.model.dim or 0)
    if encoder is HistoryEncoder and len(job.model.fanouts or []) > 1:
        job = job.model_copy(update={"model": job.model.model_copy(update={"fanouts": (job.model.fanouts or [])[:1]})})
    if encoder.fixed_layers:
        job = job.model_copy(update={"model": job.model.model_copy(update={"fanouts": [1] * encoder.fixed_layers})})
    encoder.check(job)
    if job.train.weak_margin and not job.edges[job.predicted].weight:
        raise JobError(f"train.weak_margin ranks edges by weight. Set edges.{job.predicted}.weight, or remove it.")
    if job.samplers.temporal and job.samplers.traverse == "histories" and encoder is not HistoryEncoder:
        raise JobError("samplers.temporal with `traverse: histories` needs the default model. Use `traverse: edges`.")
    if job.samplers.traverse == "item-pairs" and encoder is HistoryEncoder:
        raise JobError(
            "samplers.traverse: item-pairs needs a model that embeds items from neighbours, such as pinsage."
        )
    return job

"""The models that a job can name."""

from sage.core.decoders import DECODERS
from sage.core.errors import JobError
from sage.core.job import Job
from sage.core.plugins import load_class
from sage.nn.encoder import Encoder

MODELS = {
    "sage": "sage.nn.history:HistoryEncoder",
    "graphsage": "sage.nn.graphsage:GraphSage",
    "pinsage": "sage.nn.pinsage:PinSage",
    "gcn": "sage.nn.convolutions:Gcn",
    "chebnet": "sage.nn.convolutions:ChebNet",
    "gin": "sage.nn.convolutions:Gin",
    "spectral": "sage.nn.spectral:Spectral",
    "mpnn": "sage.nn.mpnn:Mpnn",
    "planetoid": "sage.nn.planetoid:Planetoid",
    "planetoid-inductive": "sage.nn.planetoid:InductivePlanetoid",
    "deepwalk": "sage.nn.lookup:DeepWalk",
    "node2vec": "sage.nn.lookup:Node2Vec",
    **{name: f"sage.nn.lookup:{name.title()}" for name in ("pca", "mds", "isomap", "lle", "laplacian")},
    "rgcn": "sage.nn.rgcn:Rgcn",
    **dict.fromkeys(DECODERS, "sage.nn.decoders:DecoderAlone"),
    "nbfnet": "sage.nn.paths:Profiles",
}
# What `sage` stands for in the tasks that it is not made for.
_BEST = {"classify-nodes": "graphsage", "classify-graphs": "gin", "complete": "complex"}


def encoder_class(job: Job) -> type[Encoder]:
    name = _BEST.get(job.task, "sage") if job.model.name == "sage" else job.model.name
    if job.model.name == "sage" and job.task == "complete" and job.holdout.context is not None:
        name = "nbfnet"
    found = load_class(name, MODELS, "model.name")
    if not (isinstance(found, type) and issubclass(found, Encoder)):
        raise JobError(f"model.name: {name} must subclass sage.Encoder and define layer(depth, h, block).")
    if found.tasks and job.task not in found.tasks:
        raise JobError(
            f"model.name: {name} is for the task {' or '.join(found.tasks)}, not {job.task}. "
            "Change the task, or name no model to get this task's best."
        )
    return found

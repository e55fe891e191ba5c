"""The models that a job can name."""

from sage.core.errors import JobError
from sage.core.job import Job
from sage.core.plugins import load_class
from sage.nn.encoder import Encoder

MODELS = {
    "sage": "sage.nn.history:HistoryEncoder",
    "graphsage": "sage.nn.graphsage:GraphSage",
    "pinsage": "sage.nn.pinsage:PinSage",
    "rgcn": "sage.nn.rgcn:Rgcn",
}


def encoder_class(job: Job) -> type[Encoder]:
    name = "graphsage" if job.model.name == "sage" and not job.predicts_links else job.model.name
    found = load_class(name, MODELS, "model.name")
    if not (isinstance(found, type) and issubclass(found, Encoder)):
        raise JobError(f"model.name: {name} must subclass sage.Encoder and define layer(depth, h, block).")
    return found

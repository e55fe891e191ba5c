"""The settings of a `complete` job: its defaults, and what cannot go together."""

from typing import Any

from sage.core.errors import JobError
from sage.core.job import Job
from sage.nn.decoders import DecoderAlone
from sage.nn.paths import Profiles
from sage.nn.registry import encoder_class

DEFAULTS: dict[str, dict[str, Any]] = {
    "model": {"dim": 256, "hidden": 128, "fanouts": [32], "decoder": "distmult", "reach": 256},
    "samplers": {"neighbours": "uniform"},
    "train": {
        "batch_size": 1024,
        "negatives": 1024,
        "learning_rate": 0.03,
        "table_learning_rate": 5.0,
        "patience": 3,
        "penalty": 0.05,
        "relation_loss": 1.0,
        "autoencoder": "denoising",
    },
}
# For a decoder alone, where it differs.
_BY_DECODER: dict[str, dict[str, dict[str, Any]]] = {
    "complex": {"model": {"dim": 512}},
    "transe": {"train": {"learning_rate": 0.01, "table_learning_rate": 2.0, "penalty": 0.005}},
    "rescal": {"model": {"dim": 128}, "train": {"learning_rate": 0.005}},
}


def _with_model(job: Job, **values: Any) -> Job:
    return job.model_copy(update={"model": job.model.model_copy(update=values)})


def _check(job: Job, encoder: type) -> None:
    model, name = job.model, job.predicted
    if not job.edges[name].relation:
        raise JobError(f"edges.{name}: task complete needs triples. Add `relation: COLUMN`, or use task recommend.")
    if model.decoder in ("complex", "cp") and (model.dim or 0) % 2:
        raise JobError(f"model.dim: {model.decoder} takes its columns in twos, and {model.dim} is odd. Add one.")
    if job.train.loss not in (None, "softmax") or job.samplers.temporal:
        raise JobError("Task complete trains by softmax on shuffled facts. Remove train.loss and samplers.temporal.")
    if encoder is Profiles and (len(model.fanouts or []) > 1 or len(job.edges) > 1):
        raise JobError("nbfnet takes one table of triples and one fanout. For longer paths, raise model.hops.")
    if job.holdout.context is not None and encoder is not Profiles:
        raise JobError(
            f"split.context: {model.name} cannot be measured on facts that it was not trained on. Use nbfnet."
        )


def settled(job: Job) -> Job:
    """Its model named, and given the defaults that depend on its decoder."""
    encoder = encoder_class(job)
    if job.model.name == "sage":
        job = _with_model(job, name="nbfnet" if encoder is Profiles else job.model.decoder or "complex")
    if encoder is DecoderAlone:
        if job.model.decoder not in (None, name := job.model.name):
            raise JobError(
                f"model.decoder: {name} is a decoder itself. Remove the key, or name an encoder such as rgcn."
            )
        for section, values in _BY_DECODER.get(name, {}).items():
            job = job.model_copy(update={section: getattr(job, section).with_defaults(values)})
        job = _with_model(job, decoder=name)
    _check(job, encoder)
    return _with_model(job, ids=False) if encoder is Profiles else job

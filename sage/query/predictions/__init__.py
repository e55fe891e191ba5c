"""What `predict` does for each task: one module each, with predict(published, given, **options) -> Table.

A module whose input is not a table may also have write(published, given, to, **options).
"""

import importlib
import inspect
from typing import Any

import pyarrow as pa

from sage.core.errors import QueryError
from sage.query.output import write_tables
from sage.query.published import Published

PREDICTORS = {
    "classify-nodes": "sage.query.predictions.nodes",
    "classify-graphs": "sage.query.predictions.graphs",
    "entail": "sage.query.predictions.pairs",
    **dict.fromkeys(("label-roles", "tag", "extract-relations", "translate"), "sage.query.predictions.sentences"),
    "complete": "sage.query.predictions.facts",
}


def predictions(published: Published, given: Any, to: Any, options: dict[str, Any]) -> pa.Table:
    """An option that is None is not given."""
    task, options = published.job.task, {name: value for name, value in options.items() if value is not None}
    if task not in PREDICTORS:
        raise QueryError(f"This model's task is {task}, which has no labels. Use recommend or similar.")
    module = importlib.import_module(PREDICTORS[task])
    if unknown := options.keys() - inspect.signature(module.predict).parameters.keys():
        raise QueryError(f"The task {task} has no option {min(unknown)!r} in predict. Leave it out.")
    if to is not None and hasattr(module, "write"):
        return module.write(published, given, to, **options)
    table = module.predict(published, given, **options)
    if to is not None:
        write_tables([table], to)
    return table

"""Classes named in a job: Sage's own by a short name, the user's as `package.module:Class`."""

import importlib
from contextlib import suppress
from typing import Any

from sage.core.errors import JobError, suggest


def _let_arrow_find_pandas() -> None:
    """The commands tell pyarrow that there is none, to start sooner, but a user's code may hand it a Series."""
    import pyarrow as pa

    with suppress(ImportError):
        pa.array([0]).to_pandas()


def load_class(name: str, registry: dict[str, str], key: str, base: type = object) -> Any:
    module, colon, attribute = registry.get(name, name).partition(":")
    if not colon:
        raise JobError(f"{key}: there is no {name!r}. {suggest(name, [*registry, 'package.module:Class'])}")
    if not module.startswith("sage."):
        _let_arrow_find_pandas()
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise JobError(
            f"{key}: cannot load {name!r} ({error}). Put the module beside the job file or in the current "
            "folder, or install it."
        ) from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise JobError(f"{key}: {name} must subclass {base.__module__}.{base.__name__}.")
    return found

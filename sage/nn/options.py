"""`model.options`, checked against a model's own schema."""

from typing import Any

from pydantic import ValidationError

from sage.core.errors import JobError
from sage.core.sections import Section


def read_options[Options: Section](schema: type[Options], given: dict[str, Any]) -> Options:
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(["model.options", *map(str, first["loc"])])
        found = f" (found {first['input']!r})" if first["loc"] else ""
        raise JobError(f"{place}: {first['msg'].removeprefix('Value error, ').rstrip('.')}{found}.") from None

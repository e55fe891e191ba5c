"""From requests to a model's answers. These run on worker threads."""

from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import QueryError, SageError
from sage.query.model import Model
from sage.query.output import json_rows
from sage.serving.schemas import Embed, RecommendQuery, Similar

Records = list[dict[str, Any]]
_ASKERS = {"id", "users", "history", "histories"}


def options_of(request: Similar | RecommendQuery) -> dict[str, Any]:
    return {name: value for name, value in vars(request).items() if name not in _ASKERS}


def as_table(rows: Any) -> Any:
    """Or tables, by name."""
    if not isinstance(rows, list):
        return rows and {name: as_table(inner) for name, inner in rows.items()}
    try:
        return pa.table({name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows))})
    except (pa.ArrowException, OverflowError) as error:
        raise QueryError(f"The rows do not make a table ({error}). Give each column values of one type.") from None


def each_or_all(questions: list[Any], answer: Callable[[list[Any]], list[Records]]) -> list[Any]:
    """One client's mistake must not fail the others in its batch."""
    try:
        return answer(questions)
    except SageError as error:
        if len(questions) == 1:
            return [error]
    middle = len(questions) // 2
    return each_or_all(questions[:middle], answer) + each_or_all(questions[middle:], answer)


def _by_query(table: pa.Table) -> dict[Any, Records]:
    grouped: dict[Any, Records] = {}
    for row in json_rows(table):
        grouped.setdefault(row["query"], []).append(row)
    return grouped


def _for_ids(model: Model, ask: Callable[..., pa.Table], node_type: str, questions: list[list[Any]]) -> list[Any]:
    def answer(batch: list[list[Any]]) -> list[Records]:
        catalogue = model.published.catalogue(node_type)
        ids = catalogue.ids.take(catalogue.rows(list(chain(*batch)))).to_pylist()
        grouped, remaining = _by_query(ask(list(dict.fromkeys(ids)))), iter(ids)
        return [[row for it in islice(remaining, len(own)) for row in grouped.get(it, ())] for own in batch]

    return each_or_all(questions, answer)


def similar(model: Model, questions: list[list[Any]], options: dict[str, Any]) -> list[Any]:
    return _for_ids(model, partial(model.similar, **options), options["type"] or model.job.candidate_type, questions)


def for_users(model: Model, questions: list[list[Any]], options: dict[str, Any]) -> list[Any]:
    return _for_ids(model, partial(model.recommend, **options), model.job.query_type, questions)


def for_histories(model: Model, questions: list[list[list[Any]]], options: dict[str, Any]) -> list[Any]:
    def answer(batch: list[list[list[Any]]]) -> list[Records]:
        grouped, results, first = _by_query(model.recommend(histories=list(chain(*batch)), **options)), [], 0
        for own in batch:
            results.append([row | {"query": n} for n in range(len(own)) for row in grouped.get(first + n, ())])
            first += len(own)
        return results

    return each_or_all(questions, answer)


def for_edges(model: Model, request: Any) -> Records:
    tables = as_table(request.histories)
    sources = {edges.source.column.casefold() for edges in model.job.edges.values()}
    for table in tables.values() if isinstance(tables, dict) else [tables]:
        for name in (name for name in table.column_names if name.casefold() in sources):
            try:
                request.check_size(pc.count_distinct(table[name]).as_py())
            except (ValueError, pa.ArrowException) as error:
                raise QueryError(f"histories: {error}.") from None
    return json_rows(model.recommend(histories=tables, **options_of(request)))


def embeddings(model: Model, request: Embed) -> dict[str, Records]:
    found = model.embed(as_table(request.edges), as_table(request.nodes), space=request.space)
    return {name: table.to_pylist() for name, table in found.items()}

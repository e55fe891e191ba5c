"""What the page reads besides ranked results: titles, histories and a map."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.query.model import Model
from sage.query.output import json_rows
from sage.query.results import Catalogue

_ON_THE_MAP, _OF_A_HISTORY = 1500, 50
Records = list[dict[str, Any]]


def _items(model: Model) -> Catalogue:
    return model.published.catalogue(model.job.candidate_type)


def _records(items: Catalogue, rows: np.ndarray) -> Records:
    return json_rows(pa.table({"id": items.ids.take(rows), **items.kept(rows)}))


def _most_connected(items: Catalogue, mask: np.ndarray, count: int) -> np.ndarray:
    alive = items.graph.alive(items.node_type)
    rows = np.flatnonzero(mask if alive is None else mask & alive)
    if len(rows) > count:
        rows = np.sort(rows[np.argpartition(-items.degrees[rows], count)[:count]])
    return rows[np.argsort(-items.degrees[rows], kind="stable")]


def _flattened(vectors: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    if min(vectors.shape) < 3:
        return np.pad(vectors, ((0, 0), (0, 2)))[:, :2]
    layout = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), max_iter=500, angle=0.7, random_state=0)
    return np.asarray(layout.fit_transform(vectors))


class Browser:
    def __init__(self) -> None:
        self._map: tuple[str, pa.Array, np.ndarray] | None = None

    def about(self, model: Model) -> dict[str, Any]:
        job, items = model.job, _items(model)
        users = (
            {"user_type": job.query_type, "a_user": model.published.catalogue(job.query_type).example}
            if job.predicts_links and job.task != "complete"
            else {}
        )
        return {
            "item_type": items.node_type,
            "title": items.title,
            "columns": items.kept_names,
            "exclude_seen": job.exclude_seen,
            **users,
        }

    def search(self, model: Model, text: str, count: int) -> Records:
        items = _items(model)
        titles = items.whole_columns([items.title])[items.title] if items.title else items.ids.cast(pa.large_string())
        found = np.ones(len(items), bool)
        for word in text.split():
            found &= np.asarray(pc.match_substring(titles, word, ignore_case=True).fill_null(False))
        named, rows = items.find([text.strip()]), _most_connected(items, found, count)
        return _records(items, np.append(named[named >= 0], rows[rows != named[0]])[:count])

    def items(self, model: Model, ids: list[str]) -> Records:
        rows = _items(model).find(ids)
        return _records(_items(model), rows[rows >= 0])

    def history(self, model: Model, user: str) -> Records:
        graph, users = model.published.live, model.published.catalogue(model.job.query_type)
        lists = graph.history(graph.lists(graph.positions(users.node_type, users.rows([user])))[0])
        return _records(_items(model), np.array(list(dict.fromkeys(lists.indices[::-1][:1000]))[:_OF_A_HISTORY], int))

    def map(self, model: Model) -> Records:
        """Laid out once for each export, so that it holds still through updates."""
        items, export = _items(model), model.published.version["model"]
        if self._map is None or self._map[0] != export:
            rows = _most_connected(items, np.ones(len(items), bool), _ON_THE_MAP)
            self._map = (
                export,
                items.ids.take(rows),
                _flattened(model.published.vectors("similar", items.node_type)[rows]),
            )
        rows = items.find(self._map[1])
        points = self._map[2][rows >= 0].round(3).tolist()
        return [
            {"x": x, "y": y, "item": item}
            for (x, y), item in zip(points, _records(items, rows[rows >= 0]), strict=True)
        ]

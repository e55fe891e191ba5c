"""What is measured. A row turns a set's name and a seed into a result."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench.quality import baselines
from bench.quality.results import Key, Result
from bench.quality.runs import recipe, trained
from bench.quality.scoring import Exam, K
from bench.quality.sets import REAL_SETS, Data, cold_papers, load, tenth_of_users
from bench.quality.tuning import GOWALLA_ALS, tuned

COLD_K = 100
NOT_APPLICABLE = {"not_applicable": True}


@dataclass(frozen=True)
class Row:
    title: str
    measure: Callable[[str, int], Result]
    sets: tuple[str, ...] = REAL_SETS
    every_seed: bool = False


def result_of(key: Key, fresh: bool = False) -> Result:
    if fresh or (result := key.read()) is None:
        result = ROWS[key.row].measure(key.data, key.seed)
        key.write(result)
    return result


def _scored(data: Data, seed: int, **settings: Any) -> Result:
    with trained(data, seed, **settings) as run:
        return {**Exam(data).score_results(run.recommend("--all")), "seconds": run.seconds}


def _default(name: str, seed: int) -> Result:
    data = load(name)
    with trained(data, seed) as run:
        exam, results = Exam(data), run.recommend("--all")
        return {
            **exam.score_results(results),
            "vectors": exam.score_results(run.recommend("--all", "--no-rerank")),
            "tenth": Exam(data, only=tenth_of_users(data)).score_results(results),
            "steps": run.report["training"]["refit"]["kept"],
            "seconds": run.seconds,
        }


def _without(part: str, name: str, seed: int) -> Result:
    data = load(name)
    return _scored(data.without(part), seed) if data.has(part) else NOT_APPLICABLE


def _untuned(name: str, seed: int) -> Result:
    # With nothing to tune, holding edges out would only train the published model's twin for the report.
    steps = result_of(Key("default", name, seed))["steps"]
    return _scored(load(name), seed, train={"steps": steps}, split={"test": 0})


def _recipe(file: str, name: str, seed: int) -> Result:
    data, settings = load(name), recipe(file)
    needs = {
        "weight": settings.get("train", {}).get("weak_margin"),
        "time": settings.get("samplers", {}).get("temporal"),
    }
    if any(needed and not data.has(part) for part, needed in needs.items()):
        return NOT_APPLICABLE
    return _scored(data, seed, **settings)


def _baseline(method: str, name: str, seed: int) -> Result:
    return tuned(method, name)


def _speed(name: str, seed: int) -> Result:
    data = load(name)
    matrix, start = Exam(data).train, time.perf_counter()
    baselines.als(matrix, **GOWALLA_ALS)
    als_seconds = time.perf_counter() - start
    with trained(data, seed) as run:
        return {"seconds": run.seconds, "als_seconds": als_seconds, "times": run.seconds / als_seconds}


def _unseen_users(name: str, seed: int) -> Result:
    data = load(name)
    users, known = tenth_of_users(data), result_of(Key("default", name, seed))["tenth"]["recall"]
    left_out = data.train.user.isin(users)
    with trained(replace(data, train=data.train[~left_out]), seed) as run:
        results = run.recommend("--histories", run.file("histories", data.train[left_out]))
    figures = Exam(data, only=users).score_results(results)
    return {**figures, "trained_on": known, "share": figures["recall"] / known}


def _cold(columns: tuple[str, ...]) -> Data:
    data = cold_papers()
    return replace(data, features={column: data.features[column] for column in columns})


def _cold_sage(columns: tuple[str, ...], name: str, seed: int) -> Result:
    data = _cold(columns)
    with trained(data, seed) as run:
        results = run.recommend("--all", "--only", run.file("cold", data.test[["item"]].drop_duplicates()), k=COLD_K)
    return Exam(data, COLD_K).score_results(results)


def _cold_tfidf(columns: tuple[str, ...], name: str, seed: int) -> Result:
    data = _cold(columns)
    exam = Exam(data, COLD_K)
    return exam.score(baselines.tfidf_profile(data, exam))


def _chance(name: str, seed: int) -> Result:
    data = load(name)
    exam = Exam(data)
    unseen = exam.train.shape[1] - exam.train.getnnz(axis=1)[exam.users]
    with trained(data, seed) as run:
        reported = run.report["evaluation"]["slices"]["all"]["methods"]["model"]["recall"]
        return {**exam.score_results(run.recommend("--all")), "reported": reported, "chance": (K / unseen).mean()}


MAIN_ROWS = {
    "default": Row("**Sage, default settings**", _default, every_seed=True),
    "no-features": Row("… without item features", partial(_without, "features")),
    "no-time": Row("… without the time column", partial(_without, "time")),
    "no-weights": Row("… without weights", partial(_without, "weight")),
    "no-tuning": Row("… without tuning", _untuned),
    "graphsage": Row("GraphSAGE recipe", partial(_recipe, "graphsage")),
    "pinsage": Row("PinSage recipe", partial(_recipe, "pinsage")),
    "uber-eats": Row("Uber Eats recipe", partial(_recipe, "uber-eats")),
    "aligraph": Row("AliGraph recipe", partial(_recipe, "aligraph")),
    "popularity": Row("Popularity", partial(_baseline, "popularity")),
    "als": Row("ALS, tuned", partial(_baseline, "als")),
    "item-knn": Row("Item-kNN, tuned", partial(_baseline, "item-knn")),
    "ease": Row("EASE, tuned", partial(_baseline, "ease")),
}
COLD_ROWS = {
    "cold": Row("Sage, titles and tags", partial(_cold_sage, ("title", "tags")), ("citeulike",), True),
    "tfidf": Row("TF-IDF profile, titles and tags", partial(_cold_tfidf, ("title", "tags")), ("citeulike",)),
    "cold-titles": Row("Sage, titles alone", partial(_cold_sage, ("title",)), ("citeulike",), True),
    "tfidf-titles": Row("TF-IDF profile, titles alone", partial(_cold_tfidf, ("title",)), ("citeulike",)),
}
ROWS = {
    **MAIN_ROWS,
    **COLD_ROWS,
    "speed": Row("Time of a whole run", _speed, ("gowalla",)),
    "unseen-users": Row("Users left out of training", _unseen_users, ("gowalla", "citeulike"), True),
    "chance": Row("A random graph", _chance, ("random",)),
}

"""Baselines tuned on a validation split carved from train, refitted on all of train, and then tested once."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from bench.quality import baselines
from bench.quality.scoring import Exam, Scorer
from bench.quality.sets import load, split

Grid = Mapping[str, Sequence[float]]

_METHODS: dict[str, tuple[Callable[..., Scorer], Grid]] = {
    "popularity": (baselines.popularity, {}),
    "als": (
        baselines.als,
        {
            "regularisation": (0.1, 1, 3, 10, 30, 100, 300, 1000, 3000),
            "alpha": (0.3, 1, 3, 10, 30, 100, 300),
            "factors": (4, 8, 16, 32, 64, 128, 256),
        },
    ),
    "item-knn": (
        baselines.item_knn,
        {
            "neighbours": (3, 10, 30, 100, 300, 1000, 3000, 10000),
            "shrink": (0, 1, 3, 10, 30, 100, 300),
            "power": (0.0, 0.25, 0.5, 0.75, 1.0),
        },
    ),
    "ease": (baselines.ease, {"regularisation": (3, 10, 30, 100, 300, 1000, 3000, 10000, 30000)}),
}
# Gowalla is too large for the full search. Its ALS settings are the best known for it.
GOWALLA_ALS: dict[str, Any] = {"factors": 256, "alpha": 30, "regularisation": 10}
_GOWALLA_GRIDS: dict[str, Grid] = {
    "als": {key: (value,) for key, value in GOWALLA_ALS.items()},
    "item-knn": {"neighbours": (300, 1000, 3000, 10000, 50000), "shrink": (0,), "power": (0.0, 0.25, 0.5)},
}
_EASE_UP_TO = 15_000  # rows of the Gram matrix that invert in about a minute


def climb(grid: Grid, quality: Callable[[dict[str, float]], float], starts: Sequence[float]) -> dict[str, float]:
    """Step along one axis at a time until no step helps. Each start is a share of the way along every axis."""

    def settings(point: tuple[int, ...]) -> dict[str, float]:
        return {key: grid[key][at] for key, at in zip(grid, point, strict=True)}

    measured = cache(lambda point: quality(settings(point)))

    def peak(share: float) -> tuple[int, ...]:
        best, last = tuple(int(share * len(values)) for values in grid.values()), None
        while best != last:
            last = best
            for axis, values in enumerate(grid.values()):
                steps = [at for at in (best[axis] - 1, best[axis] + 1) if 0 <= at < len(values)]
                best = max([best, *((*best[:axis], at, *best[axis + 1 :]) for at in steps)], key=measured)
        return best

    return settings(max(map(peak, starts), key=measured))


def tuned(method: str, name: str) -> dict[str, Any]:
    data, (fit, grid) = load(name), _METHODS[method]
    test, valid = Exam(data), Exam(split(data.train, seed=1))
    if method == "ease" and (side := min(test.train.shape)) > _EASE_UP_TO:
        return {"not_run": f"inverting a dense matrix of {side:,} rows takes minutes for each setting"}
    grid, starts = (_GOWALLA_GRIDS.get(method, grid), [0.5]) if name == "gowalla" else (grid, [0.5, 0.25])
    best = climb(grid, lambda settings: valid.score(fit(valid.train, **settings))["ndcg"], starts)
    return {**test.score(fit(test.train, **best)), "settings": best}

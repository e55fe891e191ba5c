"""What tuning chose, in words. The numbers are those of `inference.blend` and `retrieval.rerank`."""

import math
from collections.abc import Iterator
from typing import Any

from sage.retrieval.rerank import PRIOR

# For each of the blend's parts, in order, and each re-ranking feature: its words, and the signal it is idle without.
PART_WORDS = {
    "own": ("its own learned input", None),
    "content": ("its features alone", "features"),
    "near": ("its neighbours", "item neighbours"),
    "far": ("the items that its users also have", None),
    "side": ("the items that other relations tie it to", "other relations"),
}
FEATURE_WORDS = {
    "popularity": ("Popularity over all time", None),
    "popularity_slow": ("Popularity of late (long window)", "time"),
    "popularity_medium": ("Popularity of late (medium window)", "time"),
    "popularity_fast": ("Popularity of late (short window)", "time"),
    "age": ("Age of the item", "time"),
    "crowding": ("Being close to many items (hubness)", None),
    "vector": ("Vector score", None),
    "vector_rank": ("Rank by vector score", None),
    "ridge": ("Item-to-item regression, against other candidates", None),
    "ridge_absolute": ("Item-to-item regression, absolute", None),
    "ridge_recent": ("Item-to-item regression, recent history", "time"),
    "ridge_weighted": ("Item-to-item regression, weighted history", "weight"),
    "nearest": ("Closeness to the nearest item of the history", None),
    "peers": ("Chosen by similar users", None),
    "echo": ("Likeness to the other strong candidates", None),
    "peers_recent": ("Chosen by users with a similar recent history", "time"),
    "seen": ("The user already has it", "repeats"),
    "seen_count": ("How often the user had it", "repeats"),
    "seen_recent": ("How lately the user had it", "repeats"),
    "history_length": ("", "never shown"),  # the same for all of a user's candidates, so alone it orders nothing
}


def blend_choices(blend: dict[str, Any], signals: list[str]) -> Iterator[tuple[str, str]]:
    """A name and a sentence for each choice that this job's data gives any effect."""
    bias, (by_weight, by_order, by_age, *_) = blend["bias"], blend["edges"]
    trend = sum(bias[3:]) if "time" in signals else 0
    yield (
        "Temperature",
        f"Cosines are divided by {math.exp(-blend['log_scale']):.3f}. Lower favours taste over popularity.",
    )
    yield "Popularity", f"Twice the edges multiply an item's odds by about {2 ** (bias[0] + trend):.2f}."
    if "time" in signals:
        yield "Trends", f"With the same total, twice the recent edges multiply its odds by about {2**trend:.2f}."
        yield (
            "Recency",
            f"In a history, an edge with ten more after it counts {11**by_order:.2f} times as much as the latest. "
            f"Being older by a tenth of the whole log multiplies that by {4**by_age:.2f}.",
        )
    if "weight" in signals:
        yield "Weights", f"In a history, an edge of twice the weight counts {2**by_weight:.2f} times as much."
    rarity = 10 ** (-blend["rarity"] / 2)
    yield "Common items", f"In a history, an item ten times as popular counts {rarity:.2f} times as much."
    if "features" in signals:
        yield "New items", f"An item with no edges gets {math.exp(bias[1]):.2f} times the odds of an item with one."
    parts = [
        f"{words} (× {amount:.2f})"
        for (words, needs), (amount, _) in zip(PART_WORDS.values(), blend["candidate"], strict=False)
        if needs in (None, *signals)
    ]
    yield "Item vectors", f"An item of typical popularity is the sum of {', '.join(parts)}."


def rerank_weights(ranker: dict[str, Any], signals: list[str]) -> list[tuple[str, float]]:
    """The linear weights of the features that have any effect, from the most favoured down."""
    described = (FEATURE_WORDS.get(name, (name, None)) for name in PRIOR)
    weights = [
        (words, weight)
        for (words, needs), weight in zip(described, ranker["linear"], strict=False)
        if needs in (None, *signals)
    ]
    return sorted(weights, key=lambda row: -row[1])

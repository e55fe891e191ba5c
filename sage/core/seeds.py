"""Stateless randomness: every draw is a hash of where it is made."""

import numpy as np
import xxhash


def derive(*parts: int | str) -> int:
    """A 63-bit seed that depends on all its parts."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) >> 1


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser on an array, for code that must not load Numba."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """One draw in [0, 1) for each key."""
    return (mix(mix(keys.astype(np.uint64)) + np.uint64(seed)) >> np.uint64(11)) * 2.0**-53


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A key that both directions and all copies of an edge share."""
    return mix(first) + mix(second)

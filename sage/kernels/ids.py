"""Parsing, hashing and interning of ids."""

import numpy as np

from sage.kernels.jit import kernel, mix, prefetch


@kernel
def parse_integers(offsets: np.ndarray, text: np.ndarray, out: np.ndarray) -> int:
    """Read integers as a program writes them (7, -7, 7.0). Returns the first other row, or -1."""
    for row in range(len(out)):
        at, stop = offsets[row], offsets[row + 1]
        negative = at < stop and text[at] == 45
        at += negative
        first = at
        value = np.uint64(0)
        while at < stop and 48 <= text[at] <= 57:
            value = value * np.uint64(10) + np.uint64(text[at] - 48)
            at += 1
        digits = at - first
        if digits == 0 or digits > 19 or value >> np.uint64(63):
            return row
        if text[first] == 48 and (digits > 1 or negative):
            return row
        if at != stop and not (at + 2 == stop and text[at] == 46 and text[at + 1] == 48):
            return row
        out[row] = -np.int64(value) if negative else np.int64(value)
    return -1


@kernel
def hash_strings(offsets: np.ndarray, text: np.ndarray, out: np.ndarray) -> None:
    """FNV-1a over the UTF-8 bytes."""
    for row in range(len(out)):
        value = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[row], offsets[row + 1]):
            value = (value ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
        out[row] = np.int64(value)


@kernel
def intern(
    values: np.ndarray, direct: np.ndarray, table: np.ndarray, count: int, codes: np.ndarray, fresh: np.ndarray
) -> int:
    """Give each value a code, numbering new ones from `count` and noting their rows in `fresh`.

    Small values keep their code + 1 in `direct`. The rest go in a hash table of rows (value, code + 1),
    which must have room for all. Returns how many were new.
    """
    mask, small = np.uint64(len(table) - 1), np.uint64(len(direct))
    added = 0
    for row in range(len(values)):
        value, ahead = values[row], np.uint64(values[min(row + 32, len(values) - 1)])
        if ahead < small:
            prefetch(direct, ahead)
        else:
            prefetch(table, 2 * np.int64(mix(ahead) & mask))
        if np.uint64(value) < small:
            if not direct[value]:
                fresh[added] = row
                added += 1
                direct[value] = count + added
            codes[row] = direct[value] - 1
            continue
        slot = mix(np.uint64(value)) & mask
        while table[slot, 1] and table[slot, 0] != value:
            slot = (slot + np.uint64(1)) & mask
        if not table[slot, 1]:
            fresh[added] = row
            added += 1
            table[slot, 0], table[slot, 1] = value, count + added
        codes[row] = table[slot, 1] - 1
    return added


@kernel
def find_collisions(
    offsets: np.ndarray,
    text: np.ndarray,
    codes: np.ndarray,
    known_offsets: np.ndarray,
    known_text: np.ndarray,
    out: np.ndarray,
) -> None:
    """Mark the strings that differ from the string whose code their hash gave them."""
    last = len(codes) - 1
    for row in range(len(codes)):
        prefetch(known_offsets, codes[min(row + 24, last)])
        prefetch(known_text, known_offsets[codes[min(row + 12, last)]])
        start, known = offsets[row], known_offsets[codes[row]]
        length = offsets[row + 1] - start
        differs = length != known_offsets[codes[row] + 1] - known
        for at in range(0 if differs else length):
            differs |= text[start + at] != known_text[known + at]
        out[row] = differs


@kernel
def look_up(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """table[places] for places that are in range: several times as fast as NumPy once the table outgrows the cache."""
    out = np.empty(len(places), table.dtype)
    for row in range(len(places)):
        prefetch(table, places[min(row + 48, len(places) - 1)])
        out[row] = table[np.uint64(places[row])]
    return out


@kernel
def copy_runs(values: np.ndarray, starts: np.ndarray, lists: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Fill some lists of `out`, each with the values from its start on."""
    for number in range(len(lists)):
        first, stop, ahead = offsets[lists[number]], offsets[lists[number] + 1], starts[min(number + 8, len(lists) - 1)]
        for column in range(0, min(stop - first, 256) + 15, 16):
            prefetch(values, ahead + column)
        source, target = values[starts[number] :], out[first:stop]
        for column in range(len(target)):
            target[column] = source[column]


@kernel
def group_bounds(groups: np.ndarray, count: int) -> np.ndarray:
    """Where each group starts, once rows are in the order of their groups."""
    bounds = np.zeros(count + 1, np.int64)
    for group in groups:
        bounds[np.uint64(group + 1)] += 1
    for group in range(count):
        bounds[group + 1] += bounds[group]
    return bounds


@kernel
def in_groups(values: np.ndarray | None, groups: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """A counting sort of the values, or with none of the row numbers. `places` starts as the groups' bounds."""
    for row in range(len(groups)):
        place = places[groups[row]]
        out[np.uint64(place)], places[groups[row]] = row if values is None else values[row], place + 1


@kernel
def find_buckets(
    owners: np.ndarray, times: np.ndarray, others: np.ndarray, bounds: np.ndarray, out: np.ndarray
) -> None:
    """How many of the edges `bounds`, which are in order, each edge is not before. `times` may be empty."""
    for edge in range(len(out)):
        low, high = 0, len(bounds)
        while low < high:
            middle = (low + high) >> 1
            bound = bounds[middle]
            if owners[edge] != owners[bound]:
                after = owners[edge] > owners[bound]
            elif len(times) and times[edge] != times[bound]:
                after = times[edge] > times[bound]
            else:
                after = others[edge] >= others[bound]
            low, high = (middle + 1, high) if after else (low, middle)
        out[edge] = low

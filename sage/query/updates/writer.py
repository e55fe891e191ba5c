"""Publishing the version that follows the live one: an update, or a rollback."""

import random
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sage.core.errors import LostRace, QueryError, StoreError
from sage.core.files import Folder
from sage.core.progress import Reporter
from sage.query.published import Published
from sage.query.updates import compaction
from sage.query.updates.applying import Counts, Plan, applied, planned, summed
from sage.query.updates.changes import Change, read_change, storable
from sage.query.updates.removals import named_edges
from sage.store import versions
from sage.store.erased import Erased
from sage.store.live import LiveGraph
from sage.store.pruning import prune
from sage.store.segments import Segment
from sage.store.versions import Version

Summary = dict[str, Any]
_TRIES = 20
_UPDATED_TASKS = ("recommend", "embed", "classify-nodes", "complete")


def check_erased(output: Folder, version: Version) -> Erased:
    if version["erased"] != (erased := Erased(output)).stamp:
        raise StoreError(f"An erasure of {output} is under way, or was interrupted. Run that `sage erase` again.")
    return erased


def commit(known: Published, make: Callable[[Published], tuple[Version | None, Summary]]) -> Summary:
    """Publish what `make` makes of the live version, if anything, and start again if another writer gets in first."""
    for tries in range(_TRIES):
        live, output = known.as_of(), known.output
        content, summary = make(live)
        if content is None:
            return {"version": live.version["version"], "published": False, **summary}
        try:
            version = versions.publish(output, live.version, content)
        except LostRace:
            time.sleep(random.uniform(0, 0.05 * 2 ** min(tries, 6)))
            continue
        if version["model"] != live.version["model"]:
            versions.show_report(output, version)
        return {"version": version["version"], "published": True, **summary}
    raise StoreError(f"{output}: other writers got in first {_TRIES} times. Nothing was changed; try again.")


def replayed(published: Published, changes: Iterable[tuple[str, Change]], number: int) -> Published:
    """With stored changes applied, as a version that is not published yet."""
    for name, change in changes:
        if (plan := planned(published.live, storable(published.live, change.within(published.job)))).counts:
            published = published.as_of(applied(published, plan, name, number))
    return published


def _with_stored(published: Published, plan: Plan, number: int) -> tuple[Published, list[str]]:
    """With a plan applied, and the name under which its change is now stored."""
    plan.change.write(segment := versions.new_segment(published.output, "changes", number))
    return published.as_of(applied(published, plan, segment.name, number)), [segment.name]


def check_updatable(live: Published) -> None:
    if live.job.task not in _UPDATED_TASKS:
        raise QueryError(
            f"A model for {live.job.task} takes no updates. Give new rows to predict, or run the job again."
        )
    if not live.is_local:
        raise QueryError(
            f"The weights of {live.job.model.name} belong to the whole graph that it was trained on, so it takes no "
            f"updates. Run the job again, or use {live.network.encoder.instead}."
        )


def update(known: Published, reporter: Reporter, tables: dict[str, Any], compact: bool) -> Summary:
    output = known.output

    def make(live: Published) -> tuple[Version | None, Summary]:
        check_updatable(live)
        number = live.version["version"] + 1
        change = read_change(live.live, check_erased(output, live.version), **tables)
        plan, now, own = planned(live.live, change), live, list[str]()
        summary = {"counts": plan.counts, "dropped": {name: dict(+it) for name, it in plan.dropped.items() if +it}}
        if plan.counts:
            # Before and not after, so that the new nodes have the very vectors that `embed` gives them.
            if compaction.is_due(live) and not compact:
                now = live.as_of(compaction.compacted(live, number, reporter))
                plan = planned(now.live, change)
            now, own = _with_stored(now, plan, number)
        version = compaction.compacted(now, number, reporter) if compact and now.version["deltas"] else now.version
        summary |= {"compacted": version["model"] != live.version["model"]}
        if version is live.version:
            return None, summary
        return version | {"kind": "update", "previous": number - 1, "follows": number - 1, "own_changes": own}, summary

    with versions.taking_turns(output):
        if (summary := commit(known, make))["compacted"]:
            prune(output)
    return summary


def _still_removed(live: LiveGraph, change: Change) -> Change:
    """What a change removed, as far as the live graph is still without it."""
    nodes, edges, here = dict(change.removed), dict(change.removed_edges), change.within(live.job)
    for name, ids in here.removed.items():
        nodes[name] = ids.filter(live.find(name, ids) < 0)
    for name, rows in here.removed_edges.items():
        edges[name] = edges[name].filter(~np.isin(np.arange(len(rows)), named_edges(live, {name: rows})[2]))
    return Change(removed=nodes, removed_edges=edges)


def rollback(known: Published, to: int | None) -> Summary:
    output = known.output

    def make(live: Published) -> tuple[Version | None, Summary]:
        number, wanted = live.version["version"] + 1, live.version["previous"] if to is None else to
        if to is None and not wanted:
            raise QueryError(f"{output} has no earlier version to go back to.")
        now, counts, own = live.as_of(versions.whole_version(output, wanted)), Counts(), list[str]()
        check_erased(output, now.version)
        later = (versions.read_version(output, it) for it in range(wanted + 1, number))
        for name in (name for it in later if it["kind"] == "update" for name in it["own_changes"]):
            change = _still_removed(live.live, Change.read(Segment(output, name))).within(now.job)
            if (change.removed or change.removed_edges) and (plan := planned(now.live, change)).counts:
                now, stored = _with_stored(now, plan, number)
                own, counts = own + stored, summed(counts, plan.counts)
        content = now.version | {"kind": "rollback", "follows": wanted, "own_changes": own}
        return None if wanted == number - 1 else content, {"restored": wanted, "counts": counts}

    with versions.taking_turns(output):
        return commit(known, make)

"""Writing every version again without some nodes, and deleting all else that held them."""

import shutil
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError, QueryError, TrainingError
from sage.core.files import Folder
from sage.core.job import Job
from sage.core.progress import Reporter
from sage.query.published import Published
from sage.query.updates.changes import Change, read_id_tables
from sage.query.updates.compaction import compacted
from sage.query.updates.writer import Summary, commit, replayed
from sage.store import versions
from sage.store.erased import ERASED, Erased
from sage.store.live import LiveGraph
from sage.store.pruning import named_by, remove_segment, stored_segments
from sage.store.segments import Segment
from sage.store.versions import Version

_CONTENT = ("graph", "weights", "model", "first", "deltas", "changes", "since_export")
_NOTHING_LEFT = (DataError, TrainingError)  # no edges, or no vectors that differ


def _holds(graph: LiveGraph, erased: Erased) -> bool:
    """Removed nodes count too: their rows are still there."""
    return any(erased.among(name, graph.ids(name)).any() for name in graph.base.node_types)


class _Eraser:
    """Versions share exports and changes, and each is done once."""

    def __init__(self, live: Published, erased: Erased, reporter: Reporter) -> None:
        self._live, self._erased, self._reporter = live, erased, reporter
        self._number, self._done = live.version["version"] + 1, dict[tuple[str, ...], Version]()

    def change(self, name: str, version: Version) -> Change:
        stored = Change.read(Segment(self._live.output, name))
        change = stored.without(Job.model_validate(version["job"]).edges, self._erased.among, ERASED)
        if sum(map(len, change.tables().values())) < sum(map(len, stored.tables().values())):
            change.write(Segment(self._live.output, name))
        return change

    def _export(self, version: Version) -> Version:
        if (key := (version["model"],)) not in self._done:
            bare = self._live.as_of(version | {"deltas": [], "changes": [], "since_export": {}})
            held = _holds(bare.live, self._erased)
            self._done[key] = compacted(bare, self._number, self._reporter) if held else bare.version
        return self._done[key]

    def version(self, version: Version) -> Version:
        if _holds(self._live.as_of(version).live, self._erased):
            now, key = self._export(version), tuple[str, ...]([version["model"]])
            for name in version["changes"]:
                if (key := (*key, name)) not in self._done:
                    changes = [(name, self.change(name, version))]
                    self._done[key] = replayed(self._live.as_of(now), changes, self._number).version
                now = self._done[key]
            version = version | {name: now.get(name) for name in _CONTENT}
        return version | {"erased": self._erased.stamp}


def _delete_the_rest(output: Folder, before: list[str], erased: Erased) -> None:
    every = versions.all_versions(output)
    kept = named_by([it for it in every if it["erased"] == erased.stamp and versions.is_whole(output, it)], every)
    for name in set(before) - kept:
        remove_segment(output, name)
    for name in (versions.INGESTED, "checkpoints"):
        output.remove(name)
    for cache in (output.scratch, output.mirror / "cache"):  # what belongs to no segment, such as a dead run's spills
        for folder in cache.glob("*/*"):
            if folder.relative_to(cache).as_posix() not in kept:
                shutil.rmtree(folder, ignore_errors=True)


def _check_erasable(output: Folder, ids: dict[str, pa.Array]) -> None:
    for version in versions.all_versions(output):
        if version["kind"] == "run" and not (run := Published(output.url, version=version)).is_local:
            held = (run.live.find(name, ids[name]) for name in ids.keys() & run.graph.node_types.keys())
            if any(rows.max(initial=-1) >= 0 for rows in held):
                raise QueryError(
                    f"Version {version['version']} is a {run.job.model.name} model, whose weights cannot be parted "
                    "from its nodes. Remove their rows from the tables, run into a new output and delete this one."
                )


def erase(known: Published, reporter: Reporter, given: Any) -> Summary:
    """The ids are noted first and the old files go last, so that running it again finishes an interrupted one."""
    with versions.taking_turns(output := known.output):
        graph = known.as_of().live
        ids = read_id_tables(graph, given, "nodes")
        found = {name: int(np.count_nonzero(graph.find(name, it.unique()) >= 0)) for name, it in ids.items()}
        _check_erasable(output, ids)
        earlier, before, erasers = Erased(output), list[str](), list[_Eraser]()
        erased = earlier.adding(ids)

        def make(live: Published) -> tuple[Version | None, Summary]:
            before[:] = stored_segments(output)
            erasers.append(_Eraser(live, erased, reporter))
            if live.version["erased"] == erased.stamp:
                return None, {}
            return erasers[-1].version(live.version) | {
                "kind": "erase",
                "follows": live.version["version"],
                "own_changes": [],
            }, {}

        try:
            summary = commit(known, make)
        except _NOTHING_LEFT as error:
            erased.withdraw_to(earlier)
            raise QueryError(
                f"Nothing was erased, since the live version cannot do without these ids. {error} "
                "Make another version live and erase them then, or delete the output."
            ) from None
        every = versions.all_versions(output)
        for name, version in {name: it for it in reversed(every) for name in it["own_changes"]}.items():
            erasers[-1].change(name, version)
        for version in every:
            if version["erased"] != erased.stamp and versions.is_whole(output, version):
                try:
                    versions.rewrite(output, erasers[-1].version(version))
                except _NOTHING_LEFT:
                    reporter.say(f"Version {version['version']} cannot do without these ids, so it is pruned.")
        versions.show_report(output, versions.read_version(output, summary["version"]))
        _delete_the_rest(output, before, erased)
    return summary | {"erased": found, "listed": {name: len(it.unique()) for name, it in ids.items()}}

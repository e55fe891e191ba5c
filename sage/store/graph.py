"""A stored graph, as mapped arrays."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.errors import JobError, suggest
from sage.core.features import FeatureRows
from sage.core.files import fingerprint
from sage.core.hosts import Host, Hosts
from sage.core.job import Job
from sage.core.memory import large, require_space
from sage.core.ragged import distinct
from sage.core.seeds import pair_keys
from sage.core.threads import prefetched, thread_count
from sage.store import parts
from sage.store.cache import EntryWriter
from sage.store.holdout import TEST, VALID, VIEWS, Holdout, RandomHoldout, TimeHoldout
from sage.store.kinds import code_ranges
from sage.store.layout import WHOLE, Layout, Run, overlap, partition_runs
from sage.store.lists import edge_columns, read_lists
from sage.store.segments import Segment
from sage.tables.ids import IdIndex, joined_ids, stable_keys

_EDGES_A_PIECE = 1 << 19
_TIMES_FOR_CUTOFFS = 1 << 23


def has_features(about: dict[str, Any]) -> bool:
    """Whether a node type or relation, as the manifest describes it, has any usable feature."""
    return bool(about.get("dense_width") or about.get("token_count"))


def title_column(kept: pa.Schema) -> str | None:
    """The kept column that best names a node."""
    texts = [it.name for it in kept if it.type in (pa.string(), pa.large_string())]
    return next((name for name in texts if name.lower() in ("title", "name", "description")), next(iter(texts), None))


class StoredGraph:
    """Nodes are numbered through all types; `ranges` says which numbers each type has.

    A view is the graph up to a part of the job's split: `train`, `valid` (with train) or `all`.
    A graph with a `share` of the partitions has only their nodes' features and lists: any other list is empty.
    """

    def __init__(self, segment: Segment, job: Job, share: Run = WHOLE) -> None:
        self.segment, self.job, self.share, self.hosts = segment, job, share, Hosts()
        self.node_types: dict[str, dict[str, Any]] = segment.manifest["node_types"]
        self.relations: dict[str, dict[str, Any]] = segment.manifest["relations"]
        self.layout = Layout({name: about["partition_sizes"] for name, about in self.node_types.items()})
        self.ranges, self.codes = self.layout.ranges, code_ranges(self.relations)
        self._entry = segment.cache.entry

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredGraph, (self.segment, self.job, self.share)

    @property
    def sharded(self) -> bool:
        return self.hosts.count > 1

    def share_of(self, host: Host) -> Run:
        return partition_runs(host.count)[host.number]

    def owned(self, node_type: str, host: Host) -> range:
        return self.layout.span(node_type, *self.share_of(host))

    def _shared_entry(self, name: str, build: Callable[[EntryWriter], None]) -> dict[str, Any]:
        return self._entry(name if self.share == WHOLE else f"{name}-{self.share[0]}-{self.share[1]}", build)

    @property
    def num_nodes(self) -> int:
        return len(self.layout)

    @property
    def num_edges(self) -> int:
        return sum(about["count"] for about in self.relations.values())

    @property
    def num_codes(self) -> int:
        """How many relation codes there are: two for each kind of edge."""
        return sum(map(len, self.codes.values()))

    @cached_property
    def queries(self) -> range:
        return self.ranges[self.job.query_type]

    @cached_property
    def candidates(self) -> range:
        return self.ranges[self.job.candidate_type]

    def check_type(self, node_type: str) -> str:
        if node_type not in self.node_types:
            raise JobError(f"There is no node type {node_type!r}. {suggest(node_type, self.node_types)}")
        return node_type

    @property
    def text_types(self) -> set[str]:
        return {name for name, about in self.node_types.items() if about["id_type"] == "text"}

    def _node_parts(self, node_type: str, columns: list[str] | None = None, share: Run = WHOLE) -> Iterator[pa.Table]:
        for run in self.node_types[self.check_type(node_type)]["node_parts"]:
            if common := overlap(run, share):
                table = parts.read_part(self.segment, parts.part_name(f"nodes/{node_type}", run), columns)
                rows = self.layout.span(node_type, *common)
                yield table.slice(rows.start - self.layout.span(node_type, *run).start, len(rows))

    def id_index(self, node_type: str) -> IdIndex:
        def build(writer: EntryWriter) -> None:
            ids = joined_ids((table.column(0) for table in self._node_parts(node_type, [parts.ID])), len(nodes))
            writer.put_tables("ids", iter([pa.table([ids], [parts.ID])]))
            for name, values in IdIndex.arrays(ids).items():
                writer.put(name, values)

        nodes = self.ranges[self.check_type(node_type)]
        entry = self._entry(f"ids-{node_type}", build)
        column = entry["ids"].column(0)
        ids = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        return IdIndex(ids, entry["order"], entry.get("ordered"))

    def ids(self, node_type: str) -> pa.Array:
        """The user's ids of a type's nodes, in the order of their numbers."""
        return self.id_index(node_type).ids

    def columns(self, node_type: str, names: list[str]) -> pa.Table:
        def build(writer: EntryWriter) -> None:
            writer.put_tables("columns", self._node_parts(node_type, names))

        return self._entry(f"columns-{fingerprint(node_type, names)}", build)["columns"] if names else pa.table({})

    def node_schema(self, node_type: str) -> pa.Schema:
        """Of the columns that the job names."""
        name = parts.part_name(f"nodes/{node_type}", self.node_types[node_type]["node_parts"][0])
        return pa.schema([it for it in parts.read_schema(self.segment, name) if it.name not in (parts.INDEX, parts.ID)])

    def node_rows(self, node_type: str, rows: np.ndarray) -> pa.Table:
        """Every stored column of some nodes, given in rising order; only their files are read."""
        first, schema = self.ranges[node_type].start, self.node_schema(node_type)
        pieces = [schema.empty_table()]
        for run in self.node_types[node_type]["node_parts"] if len(schema) else ():
            span = self.layout.span(node_type, *run)
            inside = rows[(rows + first >= span.start) & (rows + first < span.stop)] + first - span.start
            if len(inside):
                name = parts.part_name(f"nodes/{node_type}", run)
                pieces.append(parts.read_part(self.segment, name, schema.names).take(inside))
        return pa.concat_tables(pieces, promote_options="permissive")

    @cached_property
    def keys(self) -> np.ndarray:
        """Each node's stable key."""

        def build(writer: EntryWriter) -> None:
            for name in self.node_types:
                for table in self._node_parts(name, [parts.ID]):
                    writer.put("keys", stable_keys(table.column(0).combine_chunks(), name))

        return np.asarray(self._entry("keys", build)["keys"])

    def node_transforms(self, node_type: str) -> Any:
        return parts.load_transforms(self.segment, f"nodes/{node_type}", self.node_types[node_type])

    def edge_transforms(self, relation: str) -> Any:
        return parts.load_transforms(self.segment, f"edges/{relation}", self.relations[relation])

    def features(self, node_type: str) -> FeatureRows:
        def build(writer: EntryWriter) -> None:
            tables = self._node_parts(node_type, share=self.share)
            parts.put_features(writer, map(self.node_transforms(node_type).apply, tables))

        return FeatureRows(**self._shared_entry(f"features-nodes-{self.check_type(node_type)}", build))

    def edge_features(self) -> dict[str, FeatureRows]:
        """By relation. An edge's `feature_rows` entry counts through these in order."""

        def rows(name: str) -> FeatureRows:
            def build(writer: EntryWriter) -> None:
                table = parts.read_part(self.segment, f"edge-features/{name}.parquet")
                parts.put_features(writer, [self.edge_transforms(name).apply(table)])

            return FeatureRows(**self._entry(f"features-edges-{name}", build))

        return {name: rows(name) for name, about in self.relations.items() if has_features(about)}

    @cached_property
    def _lists(self) -> Adjacency:
        return Adjacency(**self._shared_entry("lists", partial(read_lists, self.segment, self.layout, self.share)))

    @cached_property
    def fractions(self) -> tuple[float, float]:
        """The shares of the training examples that are held out as valid and test."""
        split = self.job.holdout
        valid, test = (part if isinstance(part, float) else 0.0 for part in (split.valid, split.test))
        return valid, test

    def view(self, split: str) -> str:
        """The last view that has the same examples as this one."""
        if split not in VIEWS:
            raise JobError(f"There is no split {split!r}. {suggest(split, VIEWS)}")
        valid, test = self.fractions
        split = "valid" if split == "train" and not valid else split
        return "all" if split == "valid" and not test else split

    @cached_property
    def split_key(self) -> str:
        return fingerprint(self.fractions, self.job.holdout.by, self.job.seed, self.job.predicted)

    @cached_property
    def holdout(self) -> Holdout:
        valid, test = self.fractions
        if self.job.holdout.by == "random":
            return RandomHoldout(valid, test, self.job.seed, (self.queries, self.candidates))

        def build(writer: EntryWriter) -> None:
            lists = self.targets("all")
            times = lists.spaced("times", self.queries, _TIMES_FOR_CUTOFFS)
            cutoffs = np.quantile(times, [1 - valid - test, 1 - test], method="lower")
            cutoffs[np.array([valid + test, test]) == 0] = np.inf
            writer.put("cutoffs", cutoffs)

            def held_pairs(part: int, piece: Adjacency, first: int) -> np.ndarray:
                held = piece.where(lambda slab: TimeHoldout(cutoffs).parts(slab, slab.indices, self.keys) == part)
                return distinct(pair_keys(self.keys[held.owners + first], self.keys[held.indices]))

            for part in () if all(edges.time for edges in self.job.edges.values()) else (VALID, TEST):
                found = lists.map_rows(partial(held_pairs, part), self.queries)
                pairs = np.concatenate(found, out=large(sum(map(len, found)), np.uint64))
                pairs.sort()
                writer.put(f"pairs-{part}", pairs)

        entry = self._entry(f"cutoffs-{self.split_key}", build)
        return TimeHoldout(entry["cutoffs"], tuple(entry[name] for name in sorted(entry) if name != "cutoffs"))

    def _select(self, split: str, codes: list[int] | None) -> Adjacency:
        split = self.view(split)
        split = split if self.job.predicts_links else "all"
        if "relations" not in edge_columns(self.job) or codes == list(range(self.num_codes)):
            codes = None
        return self.selection(split, codes, self.holdout if split != "all" else None)

    def _selection_key(self, split: str, codes: list[int] | None) -> str:
        return fingerprint(split, codes, split != "all" and self.split_key)

    def selection(self, split: str, codes: list[int] | None, holdout: Holdout | None) -> Adjacency:
        """The edges that have these relation codes, and that the holdout puts in this view."""
        lists = self._lists
        if holdout is None and codes is None:
            return lists

        def select(rows: tuple[int, int]) -> Adjacency:
            piece = lists.rows(*rows) if codes is None else lists.rows(*rows).of_relations(codes)
            if holdout is None:
                return piece
            return piece.where(lambda slab: holdout.parts(slab, slab.owners + rows[0], keys) <= VIEWS[split])

        def build(writer: EntryWriter) -> None:
            size = lists.indptr.nbytes + sum(values.nbytes for values in lists.columns().values())
            require_space(writer.folder, size * (codes is None) * (1 - sum(self.fractions)), "The training graph")
            writer.put("indptr", np.zeros(1, np.int64))
            edges = 0
            for piece in prefetched(select, lists.row_ranges(_EDGES_A_PIECE), thread_count()):
                writer.put("indptr", piece.indptr[1:] + edges)
                for name, values in piece.columns().items():
                    writer.put(name, values)
                edges += len(piece.indices)

        keys = self.keys
        return Adjacency(**self._shared_entry(f"view-{self._selection_key(split, codes)}", build))

    def derived(self, name: str, split: str, build: Callable[[EntryWriter], None], *settings: Any) -> dict[str, Any]:
        """Arrays that are worked out from a view once, and kept until the run ends."""
        return self._entry(
            f"derived-{name}-{fingerprint(self._selection_key(self.view(split), None), settings)}", build
        )

    def forget_derived(self) -> None:
        self.segment.cache.forget("derived-")

    def message_codes(self) -> list[int]:
        return [code for name, about in self.relations.items() for code in self.codes[name][:: 1 + about["directed"]]]

    def lists(self, split: str = "all") -> Adjacency:
        """Every stored list, whichever way its edges point."""
        return self._select(split, None)

    def adjacency(self, split: str = "all") -> Adjacency:
        """For each node, the neighbours that send it messages."""
        return self._select(split, self.message_codes())

    def predicted_codes(self, at_source: bool) -> list[int]:
        codes = self.codes[self.job.predicted]
        one_way = self.relations[self.job.predicted]["directed"] and self.queries == self.candidates
        return list(codes[at_source::2] if one_way else codes)

    def targets(self, split: str = "all") -> Adjacency:
        """For each query node, what it has in the predicted relation."""
        return self._select(split, self.predicted_codes(at_source=True))

    def facts(self, split: str = "all") -> Adjacency:
        """Each edge of the predicted relation once, at its source."""
        return self._select(split, list(self.codes[self.job.predicted][1::2]))

    def sources(self, split: str = "all") -> Adjacency:
        """For each candidate, who has it in the predicted relation."""
        return self._select(split, self.predicted_codes(at_source=False))

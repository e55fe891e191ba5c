"""A stored graph, as mapped arrays."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.errors import JobError, suggest
from sage.core.features import FeatureRows
from sage.core.files import fingerprint
from sage.core.job import Job
from sage.core.ragged import offsets_of
from sage.core.seeds import pair_keys
from sage.core.threads import parallel_map, prefetched, thread_count
from sage.store import parts
from sage.store.cache import EntryWriter
from sage.store.holdout import TEST, VALID, VIEWS, RandomHoldout, TimeHoldout
from sage.store.layout import Layout
from sage.store.segments import Segment
from sage.tables.ids import IdIndex

_EDGES_A_PIECE = 1 << 19
_TIMES_FOR_CUTOFFS = 1 << 24


def has_features(about: dict[str, Any]) -> bool:
    """Whether a node type or relation, as the manifest describes it, has any usable feature."""
    return bool(about.get("dense_width") or about.get("token_count"))


class StoredGraph:
    """Nodes are numbered through all types; `ranges` says which numbers each type has.

    A view is the graph up to a part of the job's split: `train`, `valid` (with train) or `all`.
    """

    def __init__(self, segment: Segment, job: Job) -> None:
        self.segment, self.job = segment, job
        self.node_types: dict[str, dict[str, Any]] = segment.manifest["node_types"]
        self.relations: dict[str, dict[str, Any]] = segment.manifest["relations"]
        self.layout = Layout({name: about["partition_sizes"] for name, about in self.node_types.items()})
        self.ranges = self.layout.ranges
        self._entry = segment.cache.entry

    def __reduce__(self) -> tuple[type, tuple[Segment, Job]]:
        return type(self), (self.segment, self.job)

    @property
    def num_nodes(self) -> int:
        return len(self.layout)

    @property
    def num_edges(self) -> int:
        return sum(about["count"] for about in self.relations.values())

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

    def _node_parts(self, node_type: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        for run in self.node_types[self.check_type(node_type)]["node_parts"]:
            yield parts.read_part(self.segment, parts.part_name(f"nodes/{node_type}", run), columns)

    def id_index(self, node_type: str) -> IdIndex:
        def build(writer: EntryWriter) -> None:
            table = pa.concat_tables(self._node_parts(node_type, [parts.ID]))
            writer.put_table("ids", table)
            for name, values in IdIndex.arrays(table.column(0).combine_chunks()).items():
                writer.put(name, values)

        entry = self._entry(f"ids-{self.check_type(node_type)}", build)
        column = entry["ids"].column(0)
        ids = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        return IdIndex(ids, entry["order"], entry.get("ordered"))

    def ids(self, node_type: str) -> pa.Array:
        """The user's ids of a type's nodes, in the order of their numbers."""
        return self.id_index(node_type).ids

    def columns(self, node_type: str, names: list[str]) -> pa.Table:
        def build(writer: EntryWriter) -> None:
            writer.put_table("columns", pa.concat_tables(self._node_parts(node_type, names)))

        return self._entry(f"columns-{fingerprint(node_type, names)}", build)["columns"] if names else pa.table({})

    def node_rows(self, node_type: str, rows: np.ndarray) -> pa.Table:
        """Every stored column of some nodes, given in rising order; only their files are read."""
        first, pieces = self.ranges[node_type].start, list[pa.Table]()
        for run in self.node_types[node_type]["node_parts"]:
            span = self.layout.span(node_type, *run)
            inside = rows[(rows + first >= span.start) & (rows + first < span.stop)] + first - span.start
            if len(inside) or not pieces:
                pieces.append(parts.read_part(self.segment, parts.part_name(f"nodes/{node_type}", run)).take(inside))
        return pa.concat_tables(pieces).drop_columns([parts.INDEX, parts.ID])

    @cached_property
    def keys(self) -> np.ndarray:
        """Each node's stable key."""

        def build(writer: EntryWriter) -> None:
            from sage.tables.interning import stable_keys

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
            parts.put_features(writer, map(self.node_transforms(node_type).apply, self._node_parts(node_type)))

        return FeatureRows(**self._entry(f"features-nodes-{self.check_type(node_type)}", build))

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
        return Adjacency(**self._entry("lists", self._read_lists))

    def _read_lists(self, writer: EntryWriter) -> None:
        from sage.tables.interning import index_type

        files: list[tuple] = [(name, *part) for name, about in self.node_types.items() for part in about["edge_parts"]]
        first_edges = offsets_of(np.array([size for *_, size in files]))
        ends = [about[end] for about in self.relations.values() for end in ("source", "target")]
        far_types = np.array([self.layout.type_number(name) for name in ends])

        def read(number: int) -> None:
            name, first, stop, _ = files[number]
            table = parts.read_part(self.segment, parts.part_name(f"edges/{name}", (first, stop)))
            stored = {key: stored for key, stored in parts.STORED_NAMES.items() if stored in table.column_names}
            columns = {key: np.asarray(table[column]) for key, column in stored.items()}
            far = far_types[columns.get("relations", int(name == ends[0]))]
            columns["indices"] = self.layout.positions(columns["indices"], far).astype(index_type(self.num_nodes))
            owners = self.layout.positions(np.asarray(table["node"]), self.layout.type_number(name))
            parts.put_lists(writer, self.layout.span(name, first, stop), int(first_edges[number]), owners, columns)

        parallel_map(read, range(len(files)))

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
    def _split_key(self) -> str:
        return fingerprint(self.fractions, self.job.holdout.by, self.job.seed, self.job.predicted)

    @cached_property
    def holdout(self) -> RandomHoldout | TimeHoldout:
        valid, test = self.fractions
        if self.job.holdout.by == "random":
            return RandomHoldout(valid, test, self.job.seed, (self.queries, self.candidates))

        def build(writer: EntryWriter) -> None:
            lists = self.targets("all").rows(self.queries.start, self.queries.stop)
            assert lists.times is not None
            times = lists.times[:: max(1, len(lists.times) // _TIMES_FOR_CUTOFFS)]
            cutoffs = np.quantile(times, [1 - valid - test, 1 - test], method="lower")
            cutoffs[np.array([valid + test, test]) == 0] = np.inf
            writer.put("cutoffs", cutoffs)
            if not all(edges.time for edges in self.job.edges.values()):
                owners = lists.owners + self.queries.start
                held = TimeHoldout(cutoffs).parts(lists, owners, self.keys)
                for part in (VALID, TEST):
                    ends = owners[held == part], lists.indices[held == part]
                    writer.put(f"pairs-{part}", pair_keys(self.keys[ends[0]], self.keys[ends[1]]))

        entry = self._entry(f"cutoffs-{self._split_key}", build)
        return TimeHoldout(entry["cutoffs"], tuple(entry[name] for name in sorted(entry) if name != "cutoffs"))

    def _select(self, split: str, codes: list[int] | None) -> Adjacency:
        lists, split = self._lists, self.view(split)
        split = split if self.job.predicts_links else "all"
        if lists.relations is None or codes == list(range(2 * len(self.relations))):
            codes = None
        if split == "all" and codes is None:
            return lists

        def select(rows: tuple[int, int]) -> Adjacency:
            piece = lists.rows(*rows)
            if codes is not None and piece.relations is not None:
                piece = piece.filter(np.isin(piece.relations, codes))
            if holdout:
                piece = piece.filter(holdout.parts(piece, piece.owners + rows[0], keys) <= VIEWS[split])
            return piece

        def build(writer: EntryWriter) -> None:
            writer.put("indptr", np.zeros(1, np.int64))
            edges = 0
            for piece in prefetched(select, lists.row_ranges(_EDGES_A_PIECE), thread_count()):
                writer.put("indptr", piece.indptr[1:] + edges)
                for name, values in piece.columns().items():
                    writer.put(name, values)
                edges += len(piece.indices)

        holdout, keys = self.holdout if split != "all" else None, self.keys
        return Adjacency(**self._entry(f"view-{fingerprint(split, codes, holdout and self._split_key)}", build))

    def message_codes(self) -> list[int]:
        directed = [about["directed"] for about in self.relations.values()]
        return [code for code in range(2 * len(directed)) if code % 2 == 0 or not directed[code // 2]]

    def lists(self, split: str = "all") -> Adjacency:
        """Every stored list, whichever way its edges point."""
        return self._select(split, None)

    def adjacency(self, split: str = "all") -> Adjacency:
        """For each node, the neighbours that send it messages."""
        return self._select(split, self.message_codes())

    def predicted_codes(self, at_source: bool) -> list[int]:
        code = 2 * list(self.relations).index(self.job.predicted)
        one_way = self.relations[self.job.predicted]["directed"] and self.queries == self.candidates
        return [code + at_source] if one_way else [code, code + 1]

    def targets(self, split: str = "all") -> Adjacency:
        """For each query node, what it has in the predicted relation."""
        return self._select(split, self.predicted_codes(at_source=True))

    def sources(self, split: str = "all") -> Adjacency:
        """For each candidate, who has it in the predicted relation."""
        return self._select(split, self.predicted_codes(at_source=False))

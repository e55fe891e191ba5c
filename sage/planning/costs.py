"""Each stage's work, counted from the sizes and priced at the calibrated speeds.

Work that is neither a product, a gather nor a write is counted in sorted keys. Those counts, and the fixed
amounts of memory, come from the runs of `bench.scale`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from sage.core.files import is_url
from sage.core.job import Job
from sage.inference.serving import covisit_edges
from sage.inference.states import MOST_NEIGHBOURS
from sage.nn.history import HistoryEncoder
from sage.nn.registry import encoder_class
from sage.planning.calibration import Speeds
from sage.planning.placement import table_bytes
from sage.planning.sizes import Sizes
from sage.retrieval.covisits import MAX_HISTORY, NEIGHBOURS
from sage.retrieval.index import FLAT_UP_TO, UNCOMPRESSED_UP_TO
from sage.sampling.traverse import Histories
from sage.tasks import classify, links
from sage.tasks.fitting import validation_interval
from sage.tasks.ranking import affordable_users
from sage.training.network import input_width, wanted_id_types

MIB = 1 << 20
_LINK_BYTES_A_SECOND, _REQUEST_SECONDS = 1.25e9, 0.004
_RAY_SECONDS = 15.0  # to start workers or actors
_WITHOUT_TORCH, _WITH_TORCH, _TO_TUNE = 280 * MIB, 450 * MIB, 400 * MIB
_RAY = 1900 * MIB  # the driver, Train's controller, a trainer beside the actor, and objects in flight


@dataclass(frozen=True)
class Setting:
    hosts: int
    cores: int
    budget: int
    workers: int
    sharded: bool


@dataclass(frozen=True)
class Estimate:
    """`memory` and `disk` are the fullest host's peaks; `traffic` is all hosts' together."""

    name: str
    seconds: float
    memory: float
    disk: float
    traffic: float


@dataclass(frozen=True)
class _Work:
    """Seconds of one core, and bytes between hosts."""

    seconds: float = 0.0
    traffic: float = 0.0

    def __add__(self, other: _Work) -> _Work:
        return _Work(self.seconds + other.seconds, self.traffic + other.traffic)

    def __mul__(self, times: float) -> _Work:
        return _Work(self.seconds * times, self.traffic * times)


class Costs:
    def __init__(self, job: Job, sizes: Sizes, setting: Setting, speeds: Speeds) -> None:
        self.job, self.sizes, self.on, self.speeds = job, sizes, setting, speeds
        self.queries, self.candidates = sizes.nodes[job.query_type], sizes.nodes[job.candidate_type]
        self.edges, self.listed, self.nodes = sizes.edges[job.predicted], sizes.listed(job), sizes.node_count
        self.history = encoder_class(job) is HistoryEncoder and job.predicts_links
        self.width, self.dim = input_width(job), job.model.dim or 0
        self.shards = setting.hosts if setting.sharded else 1
        self.remote_share = 1 - 1 / self.shards
        described = [name for name, size in sizes.feature_bytes.items() if size]
        self.tables = table_bytes(job, sizes, wanted_id_types(job, described))
        if job.model.ids == "auto" and self.tables > self.shards * setting.budget / 2:
            self.tables = 0.0
        self.views = sum(isinstance(it, float) and it > 0 for it in (job.holdout.valid, job.holdout.test))
        self.validates = not job.train.steps and not (isinstance(job.holdout.valid, float) and not job.holdout.valid)
        self.stored_apart = is_url(job.output or "")

    def _work(self, keys: float = 0, gathered: float = 0, products: float = 0, written: float = 0) -> _Work:
        speeds = self.speeds
        return _Work(
            keys / speeds.sorts + gathered / speeds.gathers + products / speeds.products + written / speeds.writes
        )

    def _seconds(self, work: _Work, hosts: int) -> float:
        return (work.seconds / self.on.cores + work.traffic / _LINK_BYTES_A_SECOND) / hosts

    def _held(self, *arrays: float) -> float:
        """Larger ones are mapped."""
        return sum(size for size in arrays if size <= self.on.budget / 32)

    @property
    def _store(self) -> float:
        ids = sum(count * (4 + self.sizes.id_bytes.get(name, 8)) for name, count in self.sizes.nodes.items())
        return self.sizes.list_bytes(self.job) + self.sizes.all_feature_bytes + ids

    def _ingest(self) -> Estimate:
        lists, hosts = self.sizes.list_bytes(self.job), self.on.hosts
        text = sum(size > 8 for size in self.sizes.id_bytes.values()) * self.sizes.edge_count
        routed = lists + 4 * self.listed
        work = self._work(keys=8 * self.listed + 12 * text + 40 * self.nodes, written=routed + 3 * self._store)
        work += _Work(0, routed * (1 - 1 / hosts) + 2 * self._store * self.stored_apart)
        a_thread = min(50 * min(self.listed / 256, self.on.budget / 256 / self.on.cores), 400 * MIB) + 100 * MIB
        memory = (
            _WITHOUT_TORCH
            + self.on.cores * a_thread
            + self._held(*[16 * it / hosts for it in self.sizes.nodes.values()] * 3)
        )
        disk = (routed + self._store * (1 + (hosts == 1))) / hosts
        return Estimate("ingest", self._seconds(work, hosts) + _RAY_SECONDS * (hosts > 1), memory, disk, work.traffic)

    def _states(self) -> list[float]:
        """The bytes of each."""
        if not self.history:
            hidden = [
                self.width * bool(self.tables or len(self.sizes.nodes) > 1),
                *[self.job.model.hidden or 0] * (len(self._fanouts) - 1),
            ]
            return [4.0 * self.nodes * width for width in (*hidden, *[self.dim] * (1 + self.job.predicts_links))]
        return [4.0 * self.dim * rows for rows in (*[self.queries] * 3, *[self.candidates] * 5)]

    @property
    def _fanouts(self) -> list[int]:
        return self.job.model.fanouts or []

    def _sweep(self) -> _Work:
        read = min(self.listed, self.nodes * MOST_NEIGHBOURS)
        gathered = 4 * read * (1.5 * self.dim if self.history else self.width * len(self._fanouts))
        products = 0 if self.history else 4 * self.nodes * self.width**2 * len(self._fanouts)
        written = sum(self._states())
        work = self._work(
            keys=(2 + 500 * self.on.sharded) * read, gathered=gathered, products=products, written=4 * written
        )
        return work + _Work(0, gathered * self.remote_share / 2)  # a chunk fetches each distinct neighbour once

    def _step(self) -> tuple[_Work, float]:
        """A step's work, and the bytes that it holds."""
        batch, negatives = self.job.train.batch_size or 1, (self.job.train.negatives or 0) * self.job.predicts_links
        degree = self.listed / self.nodes
        if self.history:
            sampled = batch * sum(min(it, self.edges / self.queries) for it in (Histories.WINDOW, self._fanouts[0]))
            rows, products = min(0.6 * sampled + negatives, self.candidates), 0.0
            gathered = 4 * self.dim * (6 * rows + 2 * sampled)
        else:
            layers = [batch * (1 + self.job.predicts_links) + negatives + 0.0]
            for fanout in self._fanouts:
                layers.append(min(0.8 * layers[-1] * (1 + min(fanout, degree)), self.nodes))
            rows, sampled = layers[-1], sum(outer - inner for inner, outer in pairwise(layers))
            sampled *= 1 + 0.2 * self.job.samplers.walks.count * (self.job.samplers.neighbours == "walks")
            gathered, products = 4 * self.width * 2 * sum(layers[1:]), 10.0 * sum(layers[:-1]) * self.width**2
        fetched = (
            rows * (self.sizes.all_feature_bytes + 2 * self.tables) / (self.candidates if self.history else self.nodes)
        )
        copies = self.remote_share if self.on.sharded else (self.on.workers - 1) * bool(self.tables) / 2
        products += 6 * batch * negatives * self.dim
        work = self._work(
            keys=(20 if self.history else 2) * sampled, gathered=gathered + 8 * fetched * copies, products=products
        )
        return work + _Work(0, fetched * copies), 40 * rows * self.width / self.on.workers

    def _lengths(self) -> tuple[int, int]:
        options = self.job.train
        batch = options.batch_size or 1
        if not self.job.predicts_links:
            per_epoch = math.ceil(self.candidates / batch)
            usual = classify.usual_steps(per_epoch)
        else:
            a_query = min(Histories.WINDOW, max(self.edges / self.queries, 1)) if self.history else 1
            per_epoch = math.ceil(self.edges / min(batch, self.queries) / a_query)
            usual = links.usual_steps(per_epoch, self.edges, self.history)
        return per_epoch, options.steps or (options.epochs or 0) * per_epoch or usual

    def _search(self, users: int) -> _Work:
        users = min(affordable_users(self.candidates, users), self.queries)
        return self._work(products=3.0 * users * self.candidates * self.dim)

    @property
    def _sampled_edges(self) -> float:
        return min(self.edges, covisit_edges(self.job)) * self.job.predicts_links

    def _covisits(self) -> _Work:
        partners = min(self.edges / self.queries, MAX_HISTORY)
        return self._work(keys=2.5 * self._sampled_edges * partners + 8000 * min(self.candidates, self._sampled_edges))

    def stages(self) -> Iterator[Estimate]:
        yield self._ingest()
        on, (per_epoch, steps), (step, batch_bytes) = self.on, self._lengths(), self._step()
        lists, states, fits = self.sizes.list_bytes(self.job), self._states(), 1 + bool(self.views)
        views, links_task = self.views * self.job.predicts_links, self.job.predicts_links
        mine = [size / self.shards for size in states]
        graph = (2 * self._store + 0.9 * views * lists) / self.shards + (24 + 8 * views) * self.nodes
        trial = sum(mine[2:7] if self.history else mine) * links_task
        tables = self.tables / self.shards
        base = _WITH_TORCH + 24 * self.nodes + tables * (tables <= on.budget / 2) + _RAY * (on.hosts > 1)
        fetch = _Work(0, self._store * (1 if on.sharded else on.workers) * (on.hosts > 1))

        validations = self.validates * links_task * math.ceil(steps / validation_interval(steps, per_epoch))
        around = (
            self._work(keys=(4 + 8 * views) * self.listed)
            + (self._sweep() * 0.7 + self._search(3000)) * validations
            + fetch
        )
        waits = _REQUEST_SECONDS * 3 * math.log2(on.workers)
        requests = on.sharded * _REQUEST_SECONDS * (6 + 2 * len(self._fanouts))
        seconds = fits * steps * (self._seconds(step, min(on.workers, on.hosts)) + requests + waits) + self._seconds(
            around, self.shards
        )
        seconds += _RAY_SECONDS * (on.workers > 1)
        held = self._held(*mine[2:7])
        traffic = (step * (fits * steps) + around).traffic
        yield Estimate("train", seconds, base + batch_bytes + held, graph + 3 * tables + trial, traffic)

        disk, reranker = (
            graph + fits * tables,
            (12 * NEIGHBOURS * self.candidates + 8 * self._sampled_edges) * links_task,
        )
        base += _TO_TUNE * links_task

        def led(name: str, shared: _Work, alone: _Work, memory: float, more_disk: float) -> Estimate:
            seconds = self._seconds(shared, self.shards) + self._seconds(alone, 1)
            return Estimate(name, seconds, base + memory, disk + more_disk, shared.traffic)

        fixed, tuned = self._work(keys=1.5e9 * links_task), self.validates and links_task
        if tuned:
            work = self._sweep() + self._search(20_000) + self._search(30_000)
            yield led("tune", work, self._covisits() + fixed, held, trial + 2 * reranker)
        disk += reranker * tuned
        again = bool(self.views)  # the model before its refit is measured on another view
        work = self._sweep() * again + self._search(20_000) * links_task
        yield led(
            "evaluate",
            work,
            self._covisits() * (again or not tuned) + fixed * 0.5,
            held,
            (trial + 2 * reranker) * again,
        )
        disk += sum(mine)
        yield led("export", self._sweep() + _Work(0, sum(states) * self.stored_apart), _Work(), 0, 0)
        vectors = (1 + links_task) * self.candidates
        index = vectors * self.dim * (4 if self.candidates <= UNCOMPRESSED_UP_TO else 1) / self.shards
        cells = min(math.sqrt(2 * self.candidates / self.shards), 4096) * (self.candidates > FLAT_UP_TO)
        work = self._work(products=12 * cells * self.dim * (vectors + 800 * cells * self.shards), keys=100 * vectors)
        disk += index
        yield led("index", work, _Work(), min(index / (1 + links_task), on.budget / 4), 0)
        if self.job.task == "recommend":
            yield led("co-visits", _Work(), self._covisits() * again + self._work(written=reranker), 0, reranker)

"""The one training loop. It owns the cursor, checkpoints and stopping; a task owns batches and losses."""

import math
import time
from collections import deque
from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sage.core.blocks import to_device
from sage.core.buffers import release_scratch
from sage.core.errors import TrainingError
from sage.core.job import Job
from sage.core.progress import Reporter
from sage.core.seeds import derive
from sage.core.threads import prefetched, thread_count
from sage.nn.adam import Adam
from sage.nn.compute import precision, torch_threads
from sage.store.graph import StoredGraph
from sage.training.checkpoints import Checkpoints
from sage.training.id_tables import push_gradients
from sage.training.network import Network
from sage.training.stopping import Stopping
from sage.training.workers import Workers

_CHECKPOINT_SECONDS = 60


class Trainable(Protocol):
    graph: StoredGraph
    network: Network
    metric: str

    @property
    def weight_decay(self) -> float: ...

    def batch(self, step: int, workers: Workers) -> Any:
        """This worker's part of the step's global batch."""

    def loss(self, batch: Any) -> Tensor:
        """This worker's part of the step's mean loss."""

    def validate(self) -> np.ndarray:
        """A score for each validation example; higher is better."""


@dataclass(frozen=True)
class Plan:
    """Rates follow a schedule of `steps`; training ends at `stop`. A `validate_every` of 0 is never."""

    label: str
    steps: int
    stop: int
    validate_every: int = 0
    warmup: float = 0.0

    def rate(self, step: int) -> float:
        """Up over the warm-up, level until half way, then down to zero."""
        return min(1.0, (step + 1) / max(1.0, self.warmup * self.steps), 2 * (1 - step / self.steps))


class _Objective(nn.Module):
    def __init__(self, task: Trainable) -> None:
        super().__init__()
        self.network, self._loss = task.network, task.loss

    def forward(self, batch: Any) -> Tensor:
        return self._loss(batch)


class Loop:
    def __init__(self, job: Job, task: Trainable, plan: Plan, checkpoints: Checkpoints, reporter: Reporter) -> None:
        self.job = job
        self.task = task
        self.plan = plan
        self.checkpoints = checkpoints
        self.reporter = reporter
        self.network, self.workers = task.network, Workers.current()
        self.objective: nn.Module = _Objective(task)
        # The spare parameter lets a model with only tables use DDP.
        self.objective.spare = nn.Parameter(torch.zeros(1, device=self.network.device))
        self.optimiser = Adam(self.objective.parameters(), task.weight_decay)
        if self.workers.count > 1:
            self.objective = nn.parallel.DistributedDataParallel(self.objective, find_unused_parameters=True)
        self.step, self.seconds = 0, 0.0
        self.curve: list[dict[str, float]] = []
        self.losses: list[float] = []
        self.stopping = Stopping(job.train.patience or 1)

    def run(self) -> dict[str, Any]:
        """Train, leave the network with the weights to keep, and return the record."""
        self._resume()
        plan, saved, note = self.plan, time.monotonic(), ""
        record_every = plan.validate_every or math.ceil(plan.stop / 20)
        batches, clock, late = self._batches(), time.perf_counter(), deque[float](maxlen=1 + plan.stop // 2)
        with (
            torch_threads(1 if self.network.encoder.threads_itself else thread_count()),
            torch.random.fork_rng([]),
        ):
            while self.step < plan.stop and not self.stopping.done:
                self.losses.append(self._take_step(next(batches)))
                self.step += 1
                late.append(time.perf_counter() - clock)
                self.seconds += late[-1]
                if self.step % record_every == 0 or self.step == plan.stop:
                    note = self._record()
                every = self.job.train.checkpoint_every
                due = self.step % every == 0 if every else time.monotonic() - saved > _CHECKPOINT_SECONDS
                if due and self.workers.rank == 0:
                    self._save()
                    saved = time.monotonic()
                self.reporter.advance(plan.label, self.step, plan.stop, note)
                clock = time.perf_counter()
        batches.close()
        release_scratch()
        kept_step = self.stopping.kept_step or self.step
        if kept_step != self.step:
            self.checkpoints.go_back(kept_step, self.network)
        if kept_step != plan.stop:
            self.reporter.say(f"Validation stopped improving: keeping step {kept_step} of {plan.stop}.")
        self.network.eval()
        return {
            "planned": plan.steps,
            "steps": self.step,
            "kept": kept_step,
            "seconds": self.seconds,
            "late_step_seconds": sum(late) / max(len(late), 1),
            "curve": self.curve,
        }

    def _batches(self) -> Generator[Any]:
        device = self.network.device
        streams = [torch.cuda.Stream(device) for _ in range(min(4, thread_count()))] if device.type == "cuda" else []

        def prepare(step: int) -> Any:
            stream = streams[step % len(streams)] if streams else None
            with torch.cuda.stream(stream) if stream else nullcontext():
                batch = to_device(self.task.batch(step, self.workers), device)
            if stream:
                stream.synchronize()
            return batch

        steps, remote = range(self.step, self.plan.stop), self.task.graph.sharded
        # Waiting for other hosts takes no core, so batches are then in flight even with one thread.
        ahead = len(streams) or (thread_count() > 1) * math.ceil(thread_count() / 4) + 2 * remote
        yield from map(prepare, steps[:1])  # alone, since it builds what the others share
        yield from prefetched(prepare, steps[1:], ahead) if ahead else map(prepare, steps[1:])

    def _take_step(self, batch: Any) -> float:
        options, rate = self.job.train, self.plan.rate(self.step)
        assert options.learning_rate and options.table_learning_rate
        generator = torch.default_generator
        if self.network.device.type == "cuda":
            generator = torch.cuda.default_generators[self.network.device.index]
        generator.manual_seed(derive(self.job.seed, "torch", self.step, self.workers.rank))
        if not self.network.training:
            self.network.train()
        with precision(options.precision, self.network.device):
            loss = self.objective(batch)
            (loss * self.workers.count).backward()  # DDP averages, but the workers' parts should add up
        self.optimiser.step(rate * options.learning_rate)
        for table in self.network.tables.values():
            push_gradients(table, self.workers, rate * options.table_learning_rate, self.task.weight_decay)
        # Reading the loss waits for the device, so the batch's memory is safe to reuse after it.
        value = float(self.workers.total(loss.detach()))
        if not math.isfinite(value):
            raise TrainingError(
                f"The loss became {value} at step {self.step + 1}, so nothing was published. "
                "Lower train.learning_rate, or scale the vector features."
            )
        return value

    def _record(self) -> str:
        point = {"step": self.step, "loss": float(np.mean(self.losses))}
        self.losses = []
        self.curve.append(point)
        if not self.plan.validate_every:
            return f"loss {point['loss']:.3f}"
        self.network.eval()
        scores = self.workers.by_first(self.task.validate)
        point["valid"] = float(scores.mean())
        if self.stopping.observe(self.step, scores) and self.step < self.plan.stop:
            self.workers.by_first(lambda: self.checkpoints.keep(self.step, self.network))
        return f"loss {point['loss']:.3f}, valid {self.task.metric} {point['valid']:.4f}"

    def _save(self) -> None:
        tensors = {f"adam/{name}": values for name, values in self.optimiser.state.items()}
        cursor = {name: getattr(self, name) for name in ("step", "seconds", "curve", "losses")}
        self.checkpoints.save(self.step, self.network, {"cursor": cursor, "stopping": asdict(self.stopping)}, tensors)

    def _resume(self) -> None:
        checkpoint = self.workers.by_first(self.checkpoints.latest)
        if checkpoint is None:
            return
        tensors = self.checkpoints.restore(checkpoint, self.network)
        self.optimiser.restore({name[5:]: values for name, values in tensors.items() if name.startswith("adam/")})
        vars(self).update(checkpoint.manifest["cursor"])
        self.stopping = Stopping(**checkpoint.manifest["stopping"])
        self.reporter.say(f"Resuming from the checkpoint at step {self.step}.")

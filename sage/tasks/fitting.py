"""What each training worker runs: once on the training split, and again on all edges if any were held out."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from sage.core.memory import using_memory
from sage.core.progress import Reporter
from sage.core.threads import using_threads
from sage.nn.compute import choose_device
from sage.store.graph import StoredGraph
from sage.store.segments import Segment
from sage.tasks.base import Task
from sage.tasks.registry import task_class
from sage.training.checkpoints import Checkpoints, save_weights
from sage.training.inheriting import Earlier, inherit
from sage.training.loop import Loop, Plan
from sage.training.workers import Workers

_VALIDATIONS, _WARM_SHARE = 10, 0.25


def validation_interval(steps: int, per_epoch: int) -> int:
    """Ten times a run, or more often in a long one, but a validation should cost less than the steps before it."""
    return max(math.ceil(min(steps / _VALIDATIONS, 10 * per_epoch + 100)), math.ceil(per_epoch / 2))


def first_plan(task: Task, warm: bool = False) -> Plan:
    options = task.job.train
    per_epoch, usual = task.length()
    if not usual:
        return Plan("train", 0, 0)
    usual = max(per_epoch, math.ceil(usual * _WARM_SHARE)) if warm else usual
    steps = options.steps or (options.epochs * per_epoch if options.epochs else usual)
    every = validation_interval(steps, per_epoch) if not options.steps and task.can_validate else 0
    return Plan("train", steps, steps, every, options.warmup or 0.0)


def _stored_record(weights: Segment) -> dict | None:
    return weights.manifest["record"] if weights.complete else None


@dataclass(frozen=True)
class Fitting:
    """`first` gets the weights that are tuned and measured, and `final` those that are published."""

    graph: StoredGraph
    id_types: list[str]
    first: Segment
    final: Segment
    starts: dict[str, Earlier] = field(default_factory=dict)  # by view

    @property
    def refits(self) -> bool:
        return self.final.name != self.first.name

    def __call__(self, reporter: Reporter) -> None:
        workers, job = Workers.current(), self.graph.job
        with using_threads(job.train.threads), using_memory(job.graph.memory, self.first.output.scratch):
            record = workers.by_first(partial(_stored_record, self.first))
            if record is None:
                record = self._fit_first(reporter)
            if self.refits:
                self._refit(record, reporter)

    def _fit_first(self, reporter: Reporter) -> dict:
        """After a model for each fold, if there are folds. Only those models' figures are kept."""
        workers, count = Workers.current(), self.graph.job.folds
        segments = [Segment(self.first.output, f"{self.first.name}-fold-{fold}") for fold in range(count)]
        folds = []
        for fold, segment in enumerate(segments):
            record = workers.by_first(partial(_stored_record, segment))
            if record is None:
                task = self.task("train", fold)
                record = self._fit(
                    task, replace(first_plan(task), label=f"fold {fold + 1} of {count}"), segment, reporter
                )
            folds.append(record["held_out"] | {"steps": record["steps"]})
        task = self.task("train")
        record = self._fit(
            task, first_plan(task, "train" in self.starts), self.first, reporter, {"folds": folds} if folds else {}
        )
        for segment in segments if workers.rank == 0 else ():
            segment.folder.remove()
        return record

    def _refit(self, record: dict, reporter: Reporter) -> None:
        task, options = self.task("all"), self.graph.job.train
        scale = 1 if options.steps else task.length()[0] / record["per_epoch"]
        steps, stop = (math.ceil(record[key] * scale) for key in ("planned", "kept"))
        self._fit(task, Plan("refit", steps, stop, 0, options.warmup or 0.0), self.final, reporter)

    def task(self, view: str, fold: int | None = None) -> Task:
        """A task with its first weights."""
        job, kind = self.graph.job, task_class(self.graph.job)
        network = kind.network_for(self.graph, self.id_types, kind.outputs(self.graph))
        network.make_tables(self.graph)
        if view in self.starts and fold is None:  # the earlier weights have seen every fold
            inherit(network, self.graph, self.starts[view])
        network.place(choose_device(job.train.device))
        task = kind(self.graph, self.graph.view(view), network)
        task.fold = fold
        task.start()
        return task

    def _fit(self, task: Task, plan: Plan, weights: Segment, reporter: Reporter, more: dict | None = None) -> dict:
        checkpoints = Checkpoints(weights, self.graph)
        network = task.network
        workers = Workers.current()
        record = Loop(task.job, task, plan, checkpoints, reporter).run()
        record |= {"per_epoch": task.length()[0], "device": str(network.device), "workers": workers.count}
        record |= more or {}
        if task.fold is not None:
            record["held_out"] = workers.by_first(lambda: task.measure("test", {}))
        about = {"id_types": network.id_types, "outputs": network.outputs, "record": record}
        workers.total(torch.zeros(1, device=network.device))  # nobody is still reading a checkpoint
        workers.by_first(lambda: save_weights(weights, self.graph, network, about))
        workers.by_first(checkpoints.clear)
        return record

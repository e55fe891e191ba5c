"""The live version of an output, loaded and warmed in the background before it takes any query."""

import logging
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from sage.core.errors import QueryError
from sage.core.files import Folder
from sage.core.memory import machine_memory
from sage.query.model import Model
from sage.store import versions

_LOG = logging.getLogger("sage.serving")


def _read_ahead() -> None:
    """Bring the mapped arrays into memory if they fit, or early requests would each wait for the disk."""
    mapped = [Path(it.path) for it in psutil.Process().memory_maps()] if psutil.LINUX else []
    with suppress(OSError):  # an old version's files may be deleted meanwhile
        files = [it for it in mapped if ".so" not in it.suffixes and it.is_file()]
        if sum(it.stat().st_size for it in files) <= machine_memory() // 2:
            for path in files:
                with path.open("rb") as source, open(os.devnull, "wb") as nowhere:
                    shutil.copyfileobj(source, nowhere)


def _warmed(model: Model, first: bool) -> Model:
    """With its files opened by one query of each kind, and the first time with the filters' and searches' code."""
    item, user = (model.published.catalogue(it).example for it in (model.job.candidate_type, model.job.query_type))
    with suppress(QueryError):  # not every model answers every kind
        model.similar([item], 1)
        if first:
            model.similar([item], 1, where="id is not null", exact=True)
        model.recommend([user], 1, reasons=True)
        model.recommend(histories=[[item]], k=1)
    if first:
        _read_ahead()
    return model


class Follower:
    def __init__(self, location: str) -> None:
        self._output, self._lock, self._stopped = Folder(location), threading.Lock(), threading.Event()
        self.location, self.model, self.problem = str(self._output), _warmed(Model(location), True), ""

    def refresh(self) -> Model:
        """A version that cannot be loaded leaves the last one serving."""
        with self._lock:
            try:
                if versions.has_version(self._output, self.model.version + 1):
                    self.model = _warmed(Model(self.model.published.as_of()), False)
                self.problem = ""
            except Exception as error:
                if self.problem != str(error):
                    _LOG.warning("Still serving version %s: %s", self.model.version, error)
                self.problem = str(error)
        return self.model

    def follow(self) -> None:
        while not self._stopped.wait(2 if self._output.remote else 0.2):
            self.refresh()

    def stop(self) -> None:
        self._stopped.set()

"""The live version of an output, loaded and warmed in the background before it takes any query."""

import logging
import threading
from contextlib import suppress

from sage.core.errors import QueryError
from sage.core.files import Folder
from sage.query.model import Model
from sage.store import versions

_LOG = logging.getLogger("sage.serving")


def _warmed(location: str) -> Model:
    """With its files opened and its kernels loaded, by one query of each kind."""
    model = Model(location)
    job, first = model.job, lambda name: model.published.catalogue(name).example
    with suppress(QueryError):  # not every model answers every kind
        model.similar(first(job.candidate_type), 1, where="id is not null")
        model.similar(first(job.candidate_type), 1, exact=True)
        model.recommend(first(job.query_type), 1, reasons=True)
        model.recommend(histories=[[first(job.candidate_type)]], k=1)
    return model


class Follower:
    def __init__(self, location: str) -> None:
        self._output, self._lock, self._stopped = Folder(location), threading.Lock(), threading.Event()
        self.location, self.model, self.problem = str(self._output), _warmed(location), ""

    def refresh(self) -> Model:
        """A version that cannot be loaded leaves the last one serving."""
        with self._lock:
            try:
                if versions.has_version(self._output, self.model.version + 1):
                    self.model = _warmed(self._output.url)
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

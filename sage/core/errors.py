"""Mistakes of the user's. The command line prints these without a traceback and exits 2."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SageError(Exception):
    """Says where the problem is, what was found, and how to fix it."""


class JobError(SageError):
    """The job or a call's options are wrong."""


class DataError(SageError):
    """An input file or table is missing or holds a bad value."""


class QueryError(SageError):
    """A query cannot be answered as it is asked."""


class UnknownId(QueryError):
    """A query names an id that the model lacks."""


class StoreError(SageError):
    """An output folder is missing, damaged, too new or being written by someone else."""


class LostRace(StoreError):
    """Another writer published the next version first."""


class TrainingError(SageError):
    """Training gave a model that must not be published."""


class LostProcess(TrainingError):
    """A worker or a host died. The run can go on from its last checkpoint."""


class MissingLibrary(SageError):
    """An optional library is not installed."""


@contextmanager
def needing(extra: str, who: str) -> Iterator[None]:
    """Around the import of a library that only an extra installs."""
    try:
        yield
    except ImportError as error:
        raise MissingLibrary(f"{who} needs {error.name}. Install the extra sage-graph[{extra}].") from None


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the valid ones."""
    known = list(choices)
    close = difflib.get_close_matches(name, known, n=1)
    listed = ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listed or 'nothing'}."

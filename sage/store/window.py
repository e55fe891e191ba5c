"""`window`: a relation keeps only the edges of its last so long, counted back from the graph's latest edge."""

from sage.core.errors import JobError
from sage.core.job import Job

EXPIRED = "are older than the window"
_LATEST_SECOND = 1e11  # in the year 5138


def cutoffs(job: Job, latest: dict[str, float]) -> dict[str, float]:
    """The earliest time that each relation with a window keeps. `latest` has each timed relation's last."""
    now, found = max(latest.values(), default=float("-inf")), {}
    for name, edges in job.edges.items():
        if isinstance(edges.window, str) and now > _LATEST_SECOND:
            raise JobError(
                f"edges.{name}.window: {edges.window} counts Unix seconds, but the times reach {now:.0f}. "
                "Give the window as a number, in the time column's own unit."
            )
        if edges.window:
            found[name] = now - edges.window_length
    return found

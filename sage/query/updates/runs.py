"""Where a run meets a model that updates may be changing."""

from sage.core.errors import StoreError
from sage.core.files import Folder
from sage.core.hosts import Hosts
from sage.core.progress import Reporter
from sage.query.published import Published
from sage.query.updates.changes import Change
from sage.query.updates.writer import replayed
from sage.store import versions
from sage.store.erased import Erased
from sage.store.pruning import remove_segment
from sage.store.segments import Segment
from sage.store.versions import Version


def publish_run(output: Folder, started_at: Version | None, content: Version, reporter: Reporter) -> Version:
    """Updates that came while the run worked cannot be in the tables that it read, so they are applied on top."""
    with versions.taking_turns(output):
        if Erased(output).stamp != content["erased"]:
            for name in filter(None, (content[key] for key in ("model", "weights", "first", "graph"))):
                remove_segment(output, name)
            raise StoreError(f"Ids were erased from {output} while this run worked, so it was deleted. Run it again.")
        first = started_at["version"] + 1 if started_at else 1
        later = [versions.read_version(output, it) for it in versions.version_numbers(output) if it >= first]
        if not later or any(it["kind"] != "update" for it in later):
            return versions.publish(output, started_at, content)
        number, names = later[-1]["version"] + 1, [it["change"] for it in later if it["change"]]
        reporter.say(f"Applying the {len(names)} updates that were published meanwhile.")
        fresh = Published(output.url, Hosts(), versions.completed(content | {"version": number}))
        changes = ((name, Change.read(Segment(output, name))) for name in names)
        return versions.publish(output, later[-1], replayed(fresh, changes, number).version)

"""Where a run meets a model that updates have changed, or are changing."""

from sage.core.errors import QueryError, StoreError
from sage.core.files import Folder
from sage.core.progress import Reporter
from sage.query.published import Published
from sage.query.updates.changes import Change
from sage.query.updates.writer import check_updatable, replayed
from sage.store import versions
from sage.store.erased import Erased
from sage.store.pruning import remove_segment
from sage.store.segments import Segment
from sage.store.versions import Version


def _changes_since_its_run(output: Folder, version: Version) -> list[str]:
    names = list(version["own_changes"])
    while version["follows"]:
        version = versions.read_version(output, version["follows"])
        names[:0] = version["own_changes"]
    return names


def publish_run(output: Folder, started_at: Version | None, content: Version, reporter: Reporter) -> Version:
    """Updates that cannot be in the run's tables are applied on top: those that came while it worked and, if the
    tables are as the last run found them, all since."""
    with versions.taking_turns(output):
        if Erased(output).stamp != content["erased"]:
            for name in filter(None, (content[key] for key in ("model", "weights", "first", "graph"))):
                remove_segment(output, name)
            raise StoreError(f"Ids were erased from {output} while this run worked, so it was deleted. Run it again.")
        first = started_at["version"] + 1 if started_at else 1
        later = [versions.read_version(output, it) for it in versions.version_numbers(output) if it >= first]
        if not started_at or any(it["kind"] != "update" for it in later):
            return versions.publish(output, started_at, content)
        same_tables = any(started_at.get(key) == content[key] for key in ("tables", "rows"))  # by files, or by content
        names = _changes_since_its_run(output, started_at) * same_tables + [
            name for it in later for name in it["own_changes"]
        ]
        if started_at["since_training"] and not same_tables:
            reporter.say(
                f"The tables have changed, so the updates up to version {started_at['version']} are in this model "
                "only if they are in the tables. `sage rollback` goes back to them."
            )
        number = first + len(later)
        if names:
            fresh = Published(output.url, version=versions.completed(content | {"version": number}))
            try:
                check_updatable(fresh)
                reporter.say(f"Applying {len(names):,} updates that the tables do not have.")
                changes = ((name, Change.read(Segment(output, name))) for name in names)
                content = replayed(fresh, changes, number).version | {"own_changes": names}
            except QueryError as error:
                reporter.say(f"Warning: this model lacks the updates, which `sage rollback` goes back to. {error}")
        return versions.publish(output, later[-1] if later else started_at, content)

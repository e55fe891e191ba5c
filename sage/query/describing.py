"""What `info` says of an output."""

from typing import Any

from sage.query.published import Published
from sage.store import versions
from sage.store.segments import Segment


def _drift(published: Published, report: dict[str, Any]) -> dict[str, Any]:
    """What updates have changed, also as shares of the graph that the weights were trained on."""
    counts, shares = published.version["since_training"], {}
    for kind in ("edges", "nodes"):
        changed = sum(sum(by_name.values()) for key, by_name in counts.items() if key.startswith(kind))
        shares[kind] = changed / max(sum(report[kind].values()), 1)
    return {"trained_in": published.version["origin"], **shares, "counts": counts}


def described(published: Published, report: dict[str, Any]) -> dict[str, Any]:
    output, live, measured = published.output, published.version, report["evaluation"]
    name, every = "" if published.job.text else f"similar/{published.job.candidate_type}", versions.all_versions(output)
    stored = {
        it: Segment(output, it).complete for it in {it for version in every for it in versions.segments_of(version)}
    }
    return {
        "output": str(output),
        **{key: live[key] for key in ("version", "published")},
        "space_id": live["space"],
        **{key: report[key] for key in ("task", "model")},
        "indexes": published.segment.manifest.get("indexes", {}),
        **{kind: published.counts(kind) for kind in ("nodes", "edges")},
        "width": published.state(name).values.shape[1] if name in published.segment.manifest["states"] else None,
        "measured_on": measured and measured["part"],
        "metrics": measured and measured["slices"]["all"]["methods"],
        "drift": _drift(published, report),
        "versions": [
            {key: it[key] for key in ("version", "published", "kind")}
            | {"pruned": not all(stored[segment] for segment in versions.segments_of(it))}
            for it in every
        ],
    }

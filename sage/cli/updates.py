"""The commands that change a published model."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from sage.cli.queries import Address, Edges, Json, Nodes, Out, in_bulk, load, named_files, on_cluster, typed_files


def _counted(counts: dict[str, dict[str, int]]) -> list[str]:
    return [
        f"{key.capitalize()}: {', '.join(f'{n:,} {name}' for name, n in it.items())}." for key, it in counts.items()
    ]


def _tell(summary: dict[str, Any], lines: list[str], as_json: bool) -> None:
    if as_json:
        import json

        print(json.dumps(summary, indent=1, ensure_ascii=False))
    print(*lines, sep="\n", file=sys.stderr)


def update(
    out: Out,
    edges: Edges = None,
    nodes: Nodes = None,
    remove: Annotated[list[str] | None, Option(metavar="TYPE=FILE", help="Ids of nodes to remove.")] = None,
    remove_edges: Annotated[list[str] | None, Option(metavar="[RELATION=]FILE", help="Edges to remove.")] = None,
    compact: Annotated[bool, Option("--compact", help="Fold all updates into a fresh export now.")] = False,
    as_json: Json = False,
    address: Address = None,
) -> None:
    """Add, change and remove nodes and edges, and publish a version, without training."""
    files = {
        "--edges": named_files(edges, "--edges"),
        "--nodes": typed_files(nodes, "--nodes"),
        "--remove": typed_files(remove, "--remove"),
        "--remove-edges": named_files(remove_edges, "--remove-edges"),
    }
    if address:
        on_cluster(address, "update", out, None, {"--compact": compact, "--json": as_json}, files)
    tables = {flag[2:].replace("-", "_"): named for flag, named in files.items()}
    summary = in_bulk(out, lambda model: model.update(**tables, compact=compact, quiet=False))
    lines = [
        f"Left out of {name}: {rows:,} rows that {reason}."
        for name, reasons in summary["dropped"].items()
        for reason, rows in reasons.items()
    ]
    lines += [*_counted(summary["counts"]), *["Compacted the updates into a fresh export."] * summary["compacted"]]
    said = "Published version {} of {}." if summary["published"] else "Nothing changed: version {} of {} has all this."
    _tell(summary, [*lines, said.format(summary["version"], out)], as_json)


def rollback(
    out: Out,
    to: Annotated[int | None, Option(metavar="VERSION", help="Default: the one before the live one.")] = None,
    as_json: Json = False,
) -> None:
    """Make an earlier version live again. What has been removed since stays removed."""
    summary = load(out).rollback(to)
    lines = [f"Published version {summary['version']} of {out}, a copy of version {summary['restored']}."]
    lines = lines if summary["published"] else [f"Version {summary['version']} of {out} is live already."]
    if summary["counts"]:
        lines += ["What was removed since stays removed; `sage update` can add it again.", *_counted(summary["counts"])]
    _tell(summary, lines, as_json)


def erase(
    out: Out,
    nodes: Annotated[list[str], Argument(metavar="TYPE=FILE...", help="Ids of nodes to erase.")],
    as_json: Json = False,
) -> None:
    """Take nodes out of every stored version and every later run. It cannot be undone."""
    summary = load(out).erase(typed_files(nodes, "erase") or {}, quiet=False)
    lines = [
        f"Erased {count:,} {name} ids, of which {summary['erased'][name]:,} were in the live version."
        for name, count in summary["listed"].items()
    ]
    _tell(summary, [*lines, f"Version {summary['version']} of {out} is live."], as_json)

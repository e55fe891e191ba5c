"""The commands that ask a published model."""

import glob
import json
import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from sage.cli.display import print_info, print_table
from sage.cli.startup import spare_pandas
from sage.core.errors import QueryError

if TYPE_CHECKING:
    from sage.query.model import Model

Out = Annotated[str, Argument(metavar="OUT", help="The output of `sage run`.")]
K = Annotated[int, Option("-k", metavar="N", help="Results for each query.")]
Where = Annotated[str | None, Option(metavar="SQL", help="A condition on the kept columns: 'year >= 2010'.")]
Exclude = Annotated[list[str] | None, Option(metavar="ID", help="Never return this id.")]
Only = Annotated[str | None, Option(metavar="FILE", help="Return only the ids that this file lists.")]
Exact = Annotated[bool, Option("--exact", help="Search without the index.")]
NoRerank = Annotated[bool, Option("--no-rerank", help="Rank by the vectors alone.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
ToFile = Annotated[str | None, Option(metavar="FILE", help="Write a .parquet, .csv or .json file.")]
ToFolder = Annotated[str, Option(metavar="URL", help="Write URL/<node type>/*.parquet.")]
Space = Annotated[str, Option(metavar="NAME", help="`similar` (cosine), or `query` or `candidate` (inner product).")]
Edges = Annotated[list[str] | None, Option(metavar="[RELATION=]FILE", help="Edges to add to the stored ones.")]
Nodes = Annotated[list[str] | None, Option(metavar="TYPE=FILE", help="Nodes, with any of their columns.")]
Address = Annotated[str | None, Option(metavar="URL", help="Run on the Ray cluster with this dashboard.")]


def load(out: str) -> "Model":
    from sage import api

    spare_pandas()
    return api.load(out)


def in_bulk(out: str, question: "Callable[[Model], Any]") -> Any:
    from sage.api import find_own_modules
    from sage.cluster.queries import ask

    spare_pandas()
    find_own_modules()
    return ask(out, question)


def _show(tables: Iterable[Any], as_json: bool, to: str | None) -> None:
    import pyarrow as pa

    from sage.query.output import json_text, write_tables
    from sage.tables.sources import python_values

    if to:
        write_tables(tables, to)
        print(f"Wrote {to}.", file=sys.stderr)
    elif as_json:
        print(json_text(pa.concat_tables(tables)))
    else:
        table = pa.concat_tables(tables)
        print_table({name: python_values(table[name]) for name in table.column_names})


def _with_titles(model: "Model", table: Any) -> Any:
    """Reasons as people know them."""
    import pyarrow as pa

    items, reasons = model.published.catalogue(model.job.candidate_type), table["reasons"].combine_chunks()
    titles = items.kept(items.find(reasons.flatten()))[items.title] if items.title else reasons.flatten()
    named = pa.ListArray.from_arrays(reasons.offsets, titles)
    return table.set_column(table.column_names.index("reasons"), "reasons", named)


def named_files(words: list[str] | None, flag: str) -> dict[Any, str] | None:
    """NAME=FILE pairs; a bare file has the name None."""
    from sage.core.files import absolute

    named: dict[Any, str] = {}
    for word in words or []:
        match = None if glob.glob(glob.escape(word)) or glob.glob(word) else re.fullmatch(r"(\w[\w-]*)=(.+)", word)
        name, path = match.groups() if match else (None, word)
        if name in named:
            raise QueryError(f"{flag} is given twice for {name or 'one relation'}. Name a folder or a glob.")
        named[name] = absolute(path)
    return named or None


def typed_files(words: list[str] | None, flag: str) -> dict[Any, str] | None:
    if None in ((named := named_files(words, flag)) or {}):
        raise QueryError(f"{flag} takes TYPE=FILE, such as item=movies.csv.")
    return named


def on_cluster(
    address: str,
    command: str,
    out: str,
    to: str | None,
    options: dict[str, Any],
    files: dict[str, dict[Any, str] | None],
) -> NoReturn:
    """Run the same command there. An option's value is a switch, a word or a list; `files` are `named_files`."""
    from sage.api import find_own_modules
    from sage.cluster.jobs import submit_command
    from sage.cluster.preflight import Paths
    from sage.core.files import absolute

    out, to, tables = absolute(out), to and absolute(to), {}
    words = [command, out, *[f"--to={to}"] * bool(to), *(flag for flag, value in options.items() if value is True)]
    for flag, value in options.items():
        if value is not None and not isinstance(value, bool):
            words += [word for one in (value if isinstance(value, list) else [value]) for word in (flag, str(one))]
    for flag, named in files.items():
        for name, path in (named or {}).items():
            words.append(f"{flag}={name}={path}" if name else f"{flag}={path}")
            tables[f"{flag} {name}" if name else flag] = path
    find_own_modules()
    written = ("--to", to.rpartition("/")[0] if command == "recommend" else to) if to else ("OUT", out)
    paths = Paths(written, tables, {"OUT": out})
    runs_model = command in ("embed", "update") or bool(options.get("--history") or files.get("--histories"))
    raise typer.Exit(submit_command(words, paths, address, runs_model=runs_model))


def recommend(
    out: Out,
    more: Annotated[list[str] | None, Argument(metavar="[ID]...", hidden=True)] = None,
    ids: Annotated[list[str] | None, Option("--for", metavar="ID", help="Known users.")] = None,
    history: Annotated[list[str] | None, Option(metavar="ID", help="The items of one user never seen.")] = None,
    histories: Annotated[list[str] | None, Option(metavar="[RELATION=]FILE", help="The edges of many.")] = None,
    everyone: Annotated[bool, Option("--all", help="Every known user.")] = False,
    k: K = 10,
    where: Where = None,
    exclude: Exclude = None,
    only: Only = None,
    exact: Exact = False,
    no_rerank: NoRerank = False,
    exclude_seen: Annotated[
        bool | None,
        Option(
            "--exclude-seen/--include-seen",
            help="Leave out what the user has. Default: as the job says.",
            show_default=False,
        ),
    ] = None,
    reasons: Annotated[bool, Option("--reasons", help="Name the history's items that led to each result.")] = False,
    as_json: Json = False,
    to: ToFile = None,
    address: Address = None,
) -> None:
    """Recommend for known users, for histories or for everyone."""
    if sum(map(bool, (ids, history, histories, everyone))) != 1:
        raise QueryError("Say whom to recommend for, with one of --for, --history, --histories and --all.")
    if more and (exclude or not (ids or history)):
        raise QueryError(
            f"It is not clear what {more[0]!r} belongs to. Put --for, --history or --exclude before each id."
        )
    ids, history = ([*some, *(more or [])] if some else None for some in (ids, history))
    named = named_files(histories, "--histories")
    if address:
        if not to:
            raise QueryError("With --address the results stay on the cluster's side. Add --to FILE, such as a URL.")
        whom = {"--for": ids, "--history": history, "--all": everyone}
        how = {"-k": k, "--where": where, "--exclude": exclude, "--exact": exact, "--no-rerank": no_rerank}
        how |= {"--reasons": reasons, "--exclude-seen": exclude_seen, "--include-seen": exclude_seen is False}
        files = {"--histories": named, "--only": named_files([only] if only else None, "--only")}
        on_cluster(address, "recommend", out, to, whom | how, files)
    options: dict[str, Any] = {"where": where, "exclude": exclude, "only": only, "exact": exact}
    options |= {"histories": [history] if history else named, "all": everyone, "rerank": not no_rerank}
    options |= {"exclude_seen": exclude_seen, "reasons": reasons}
    if to:
        from sage.query.output import write_tables

        in_bulk(out, lambda model: write_tables(model.recommendations(ids, k, **options), to))
        print(f"Wrote {to}.", file=sys.stderr)
    else:
        tables = (model := load(out)).recommendations(ids, k, **options)
        _show((_with_titles(model, it) for it in tables) if reasons and not as_json else tables, as_json, None)


def similar(
    out: Out,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The nodes to find neighbours of.")],
    node_type: Annotated[str | None, Option("--type", metavar="TYPE", help="Their type, if not the items'.")] = None,
    k: K = 10,
    where: Where = None,
    exclude: Exclude = None,
    only: Only = None,
    exact: Exact = False,
    no_rerank: NoRerank = False,
    as_json: Json = False,
    to: ToFile = None,
) -> None:
    """Find the nearest nodes by cosine."""
    found = load(out).similar(ids, k, type=node_type, where=where, exclude=exclude, only=only, exact=exact)
    _show([found], as_json, to)


def export(
    out: Out,
    to: ToFolder,
    space: Space = "similar",
    since: Annotated[int | None, Option(metavar="VERSION", help="Only what has changed or gone since.")] = None,
    address: Address = None,
) -> None:
    """Write every node's vector to Parquet."""
    if address:
        on_cluster(address, "export", out, to, {"--space": space, "--since": since}, {})
    in_bulk(out, lambda model: model.export(to, space, since))
    changed = "" if since is None else f" that differ from version {since}'s, and the ids that are gone,"
    print(f"Wrote the {space} vectors{changed} to {to}.", file=sys.stderr)


def embed(
    out: Out,
    to: ToFolder,
    edges: Edges = None,
    nodes: Nodes = None,
    space: Space = "similar",
    address: Address = None,
) -> None:
    """Embed the nodes in these files, new or not. OUT is untouched."""
    files = {"--edges": named_files(edges, "--edges"), "--nodes": typed_files(nodes, "--nodes")}
    if address:
        on_cluster(address, "embed", out, to, {"--space": space}, files)

    def write(model: "Model") -> str:
        tables = model.embed(*files.values(), space=space, to=to)
        return ", ".join(f"{len(table):,} {name}" for name, table in tables.items())

    counts = in_bulk(out, write)
    print(f"Wrote {counts or 'no'} vectors to {to}.", file=sys.stderr)


def predict(
    out: Out,
    file: Annotated[str | None, Argument(metavar="[FILE]", help="What to predict for. Default: all nodes.")] = None,
    edges: Edges = None,
    features: Annotated[list[str] | None, Option(metavar="TYPE=FILE", help="New graphs' own features.")] = None,
    k: Annotated[int | None, Option("-k", metavar="N", help="Results for each row, where the task ranks.")] = None,
    subgraph: Annotated[bool, Option("--subgraph", help="For `entail`: add the concepts and facts used.")] = False,
    exact: Annotated[bool, Option("--exact", help="For `complete`: search without the index.")] = False,
    as_json: Json = False,
    to: ToFile = None,
) -> None:
    """Predict with a model of any task other than `recommend` and `embed`."""
    table = load(out).predict(
        file,
        edges=named_files(edges, "--edges"),
        features=named_files(features, "--features"),
        k=k,
        subgraph=subgraph or None,
        exact=exact or None,
        to=to,
    )
    print(f"Wrote {to}.", file=sys.stderr) if to else _show([table], as_json, None)


def info(out: Out, as_json: Json = False) -> None:
    """Describe the live model."""
    described = load(out).info()
    if as_json:
        print(json.dumps(described, indent=1, ensure_ascii=False))
    else:
        print_info(described)

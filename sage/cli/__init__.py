"""The `sage` command. Imports are lazy, so that help and small queries start fast."""

import os
import sys
import warnings

import typer

from sage.cli import jobs, plan, queries, serve, updates
from sage.cli.startup import collect_less
from sage.core.errors import SageError

app = typer.Typer(
    help="Train graph models on tables, and ask them for embeddings and recommendations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(jobs.run, jobs.submit, plan.plan, queries.recommend, queries.similar),
    *(queries.export, queries.embed, queries.predict, queries.info),
    *(updates.update, updates.rollback, updates.erase, serve.serve),
):
    app.command()(command)


def main() -> None:
    collect_less()
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="sage")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SageError, OSError) as error:
        from sage.core.files import redact

        print(f"Error: {redact(str(error))}", file=sys.stderr)
        sys.exit(2)

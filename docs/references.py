"""Write keys.md from the job's schema, and commands.md from the command line's: `python docs/references.py`."""

from pathlib import Path

import typer.main

from sage.cli import app
from sage.core import sections
from sage.core.job import Job

SECTIONS = {
    "Top level": Job,
    "`nodes.<type>`": sections.Nodes,
    "`edges.<relation>`": sections.Edges,
    "`source` and `target`": sections.End,
    "`features.<column>`": sections.Feature,
    "`text`": sections.Text,
    "`split`": sections.Split,
    "`model`": sections.ModelOptions,
    "`samplers`": sections.Samplers,
    "`samplers.walks`": sections.Walks,
    "`train`": sections.Train,
    "`graph`": sections.GraphOptions,
}
INTRO = """# Keys of the job file

A default of "by model" depends on the model and the task. Each file in `versions/` records the values that its
run used.
"""


def keys() -> str:
    lines = [INTRO]
    for title, section in SECTIONS.items():
        lines += [f"## {title}\n", "| Key | Default | Meaning |", "| --- | --- | --- |"]
        for name, field in section.model_fields.items():
            if field.is_required():
                default = "required"
            elif field.default is None:
                chosen = (
                    section in (sections.ModelOptions, sections.Samplers, sections.Train)
                    and "Default" not in field.description
                )
                default = "by model" if chosen and name != "steps" else ""
            elif isinstance(field.default, sections.Section) or field.default in ({}, []):
                default = ""
            else:
                value = list(field.default) if isinstance(field.default, tuple) else field.default
                default = f"`{value}`".lower().replace("|", r"\|")
            lines.append(f"| `{name}` | {default} | {field.description or 'See below.'} |")
        lines.append("")
    return "\n".join(lines)


def commands() -> str:
    lines = ["# Commands\n", "`sage COMMAND --help` prints the same. A mistake exits 2 with one message.\n"]
    for name, command in typer.main.get_command(app).commands.items():
        shown = [it for it in command.params if not it.hidden]
        arguments = [it.metavar for it in shown if it.param_type_name == "argument"]
        lines += [
            f"## `sage {' '.join([name, *arguments])}`\n",
            f"{command.help}\n",
            "| Option | Meaning |",
            "| --- | --- |",
        ]
        for it in shown:
            flags = [", ".join([*it.opts, *it.secondary_opts])] * (it.param_type_name == "option")
            default = f" Default: {it.default}." if it.default else ""
            lines.append(f"| `{' '.join(filter(None, [*flags, it.metavar]))}` | {it.help}{default} |")
        lines.append("")
    return "\n".join(lines)


PAGES = {"keys.md": keys, "commands.md": commands}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), "utf-8")

"""Write keys.md from the job's schema: `python docs/keys.py`."""

from pathlib import Path

from sage.core import job

SECTIONS = {
    "Top level": job.Job,
    "`nodes.<type>`": job.Nodes,
    "`edges.<relation>`": job.Edges,
    "`source` and `target`": job.End,
    "`features.<column>`": job.Feature,
    "`text`": job.Text,
    "`split`": job.Split,
    "`model`": job.ModelOptions,
    "`samplers`": job.Samplers,
    "`samplers.walks`": job.Walks,
    "`train`": job.Train,
    "`graph`": job.GraphOptions,
}
INTRO = """# Keys of the job file

A default of "by model" depends on the model and the task. Each file in `versions/` records the values that its
run used.
"""


def page() -> str:
    lines = [INTRO]
    for title, section in SECTIONS.items():
        lines += [f"## {title}\n", "| Key | Default | Meaning |", "| --- | --- | --- |"]
        for name, field in section.model_fields.items():
            if field.is_required():
                default = "required"
            elif field.default is None:
                chosen = section in (job.ModelOptions, job.Samplers, job.Train) and "Default" not in field.description
                default = "by model" if chosen and name != "steps" else ""
            elif isinstance(field.default, job.Section) or field.default in ({}, []):
                default = ""
            else:
                value = list(field.default) if isinstance(field.default, tuple) else field.default
                default = f"`{value}`".lower().replace("|", r"\|")
            lines.append(f"| `{name}` | {default} | {field.description or 'See below.'} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())

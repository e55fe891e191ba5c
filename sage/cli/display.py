"""Results for people to read."""

import re
from typing import Any

_VERSIONS_SHOWN = 10


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    # Control characters in users' text must not reach the terminal.
    text = "" if value is None else re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))
    return text if len(text) <= 60 else f"{text[:59]}…"


def _shown(column: str, value: Any) -> str:
    if column == "score":
        return f"{value:.4f}"
    if column == "reasons" and isinstance(value, list):
        return "; ".join(map(_cell, value))
    is_id = column in ("query", "id") and str(value).isprintable()
    return str(value) if is_id else _cell(value)  # an id is never cut short


def print_table(columns: dict[str, list[Any]]) -> None:
    from rich.cells import cell_len

    rendered = []
    for name, values in columns.items():
        cells = [_cell(name), *(_shown(name, value) for value in values)]
        width, numeric = max(map(cell_len, cells)), all(isinstance(it, int | float | None) for it in values)
        pads = [" " * (width - cell_len(cell)) for cell in cells]
        rendered.append([pad + cell if numeric else cell + pad for pad, cell in zip(pads, cells, strict=True)])
    print("\n".join("  ".join(row).rstrip() for row in zip(*rendered, strict=True)))


def print_info(info: dict[str, Any]) -> None:
    lines = {
        "output": info["output"],
        "version": f"{info['version']} of {len(info['versions'])}, published {info['published']}",
        "model": f"{info['model']}, for {info['task']}" + (f", {info['width']} wide" if info["width"] else ""),
        "space id": info["space_id"],
        **{key: ", ".join(f"{count:,} {name}" for name, count in info[key].items()) for key in ("nodes", "edges")},
    }
    for name, about in info["indexes"].items():
        effort = f" ({about['effort']})" if about["effort"] else ""
        lines[f"index {name}"] = f"{about['kind']}{effort}, recall@{about['recall_at']} {about['recall']:.3f}"
    for method, figures in (info["metrics"] or {}).items():
        lines[f"{info['measured_on']}: {method}"] = ", ".join(f"{key} {it['mean']:.4f}" for key, it in figures.items())
    if (drift := info["drift"])["counts"]:
        totals = ", ".join(f"{sum(it.values()):,} {key}" for key, it in drift["counts"].items())
        shares = f"{drift['edges']:.1%} of edges and {drift['nodes']:.1%} of nodes"
        lines["drift"] = f"{shares} since training in version {drift['trained_in']}: {totals}"
    for it in info["versions"][-_VERSIONS_SHOWN:] if len(info["versions"]) > 1 else ():
        lines[f"version {it['version']}"] = f"{it['published']}  {it['kind']}{', pruned' * it['pruned']}"
    width = max(map(len, lines))
    print("\n".join(f"{key:{width}}  {value}" for key, value in lines.items()))

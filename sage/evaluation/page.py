"""The report as one HTML page that loads nothing from outside."""

from functools import cache
from typing import TYPE_CHECKING, Any

from sage.evaluation.choices import blend_choices, rerank_weights
from sage.evaluation.plots import Bar, Curves, bars, curves
from sage.evaluation.terms import Terms
from sage.evaluation.verdict import figure, population, verdict

if TYPE_CHECKING:
    from jinja2 import Template


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("sage.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    return environment.get_template("report.html")


def _comparison(methods: dict[str, Any], key: str, chance: float | None = None) -> list[Bar]:
    values = {name: figures[key] for name, figures in methods.items() if key in figures}
    if chance is not None and key == "recall":
        values["chance"] = {"mean": chance}
    return bars([(name, figure(it), it["mean"], it.get("interval", 0)) for name, it in values.items()])


def _quality(report: dict[str, Any]) -> dict[str, Any]:
    measured, terms = report["evaluation"], Terms.of(report)
    everyone = measured["slices"]["all"]
    keys = list(everyone["methods"]["model"])
    return {
        "metrics": {
            terms.name(key, measured): (
                terms.meaning(key),
                _comparison(everyone["methods"], key, measured.get("chance_recall")),
            )
            for key in keys
        },
        "slice_metric": terms.name(keys[0], measured),
        "slices": {
            name: (*population(report, part), _comparison(part["methods"], keys[0]))
            for name, part in measured["slices"].items()
            if part != everyone
        },
        "folds": _comparison(
            {f"fold {number}": it["methods"]["model"] for number, it in enumerate(measured.get("folds", []), 1)},
            keys[0],
        ),
        "coverage": bars([(name, f"{share:.1%}", share, 0) for name, share in measured.get("coverage", {}).items()]),
    }


def _learning(training: dict[str, Any], key: str) -> Curves | None:
    lines = {name: [(it["step"], it[key]) for it in record["curve"] if key in it] for name, record in training.items()}
    first = training["train"]
    return curves(lines, first["kept"] if first["kept"] < first["steps"] else None)


def _tuning(tuning: dict[str, Any], signals: list[str]) -> dict[str, Any]:
    ranker = tuning.get("rerank", {}).get("ranker")
    weights = rerank_weights(ranker, signals) if ranker else []
    return {
        "choices": list(blend_choices(tuning["blend"], signals)) if "blend" in tuning else [],
        "rerank": bars([(words, f"{weight:+.2f}", weight, 0) for words, weight in weights]),
        "hidden_units": len(ranker["output"]) if ranker else 0,
    }


def _times(stages: list[dict[str, Any]]) -> list[Bar]:
    return bars(
        [
            (it["name"], f"{it['seconds']:,.1f} s · {it['peak_bytes'] / 2**30:.1f} GiB", it["seconds"], 0)
            for it in stages
        ]
    )


def render_html(report: dict[str, Any]) -> str:
    return _template().render(
        report=report,
        measured=report["evaluation"],
        terms=Terms.of(report),
        verdict=verdict(report),
        quality=_quality(report) if report["evaluation"] else None,
        loss=_learning(report["training"], "loss"),
        validation=_learning(report["training"], "valid"),
        tuning=_tuning(report["tuning"], report["signals"]),
        times=_times(report["stages"]),
    )

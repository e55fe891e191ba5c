"""The HTML report: what it claims, for every task, and how a browser shows it."""

import copy
import html
import json
import re
import subprocess

import numpy as np
import pytest

import sage
from sage.evaluation.choices import FEATURE_WORDS, PART_WORDS, blend_choices, rerank_weights
from sage.evaluation.plots import bars, curves
from sage.evaluation.report import render_html
from sage.evaluation.verdict import verdict
from sage.inference.blend import PARTS
from sage.retrieval.rerank import PRIOR
from tests.browser import OFFLINE, chromium
from tests.worlds import paper_job, paper_tables, shop_job

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>Tom & Jerry</b>"


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.S)).split())


def published_text(job):
    sage.run(job, quiet=True)
    with open(f"{job['output']}/report.html", encoding="utf-8") as file:
        return text_of(file.read())


@pytest.fixture
def marked_up(shop_model):
    report = copy.deepcopy(shop_model.report)
    example = report["evaluation"]["examples"][0]
    example["query"] = example["history"][0] = example["recommended"][0]["title"] = MARKUP
    example["recommended"][1]["title"] = "long" * 100
    return report


def test_a_recommenders_page_has_every_part(shop_model):
    report = shop_model.report
    text, measured = text_of(render_html(report)), report["evaluation"]
    assert text.index("The model before its refit") < text.index("Beside the baselines")
    for figures in measured["slices"]["all"]["methods"].values():
        assert all(f"{it['mean']:.4f} ± {it['interval']:.4f}" in text for it in figures.values())
    expected = [
        *("Recall@20", "NDCG@20", "Hit rate@20", "MRR@20", "untuned", f"chance {measured['chance_recall']:.4f}"),
        *("Long tail", "Coverage", "Training loss", "Validation NDCG@20", "Recency", "Re-ranking", "Flat", "ingest"),
        measured["examples"][0]["recommended"][0]["title"],
    ]
    assert [words for words in expected if words not in text] == []


def test_a_classifiers_page(tmp_path):
    text = published_text(paper_job(paper_tables(np.random.default_rng(0)), tmp_path))
    assert "The model beats guessing the commonest class, beyond the intervals." in text
    assert "Macro F1" in text and "Validation accuracy" in text and "Coverage" not in text


def test_an_embeddings_page(tmp_path):
    tables = paper_tables(np.random.default_rng(0))
    nodes = {"paper": {"path": tables["nodes"], "features": {"vector": "vector"}}}
    text = published_text(paper_job(tables, tmp_path, task="embed", nodes=nodes, train={"epochs": 3}))
    assert "Recall@20" in text and "nodes):" in text and "Re-ranking" not in text


def test_a_page_with_nothing_held_out(shop, tmp_path):
    text = published_text(shop_job(shop, tmp_path, split={"test": 0}, train={"steps": 1}, index="none"))
    for words in ("nothing was measured", "Training loss", "Nothing was tuned", "No index was built"):
        assert words in text
    assert "Beside the baselines" not in text


def test_figures_from_the_validation_split_carry_a_warning(shop_model):
    report = copy.deepcopy(shop_model.report)
    assert "flatter" not in render_html(report)
    report["evaluation"]["part"] = "valid"
    assert "flatter" in render_html(report)


@pytest.mark.parametrize(
    ("model", "users", "tone", "claim"),
    [
        (0.50, 500, "good", "The model beats popularity and ALS, beyond"),
        (0.31, 500, "unclear", "The model beats popularity. It is ahead of ALS, within"),
        (0.29, 500, "unclear", "The model beats popularity. It is level with ALS, within"),
        (0.20, 500, "bad", "The model loses to ALS, beyond"),
        (0.50, 3, "unclear", "Too few users"),
    ],
)
def test_the_verdict_goes_by_the_intervals(model, users, tone, claim):
    found = verdict(ranking_report({"model": model, "vectors alone": 0.9, "popularity": 0.1, "ALS": 0.3}, users))
    assert found.tone == tone and found.claim.startswith(claim)


def test_the_verdict_names_chance():
    assert "chance" in verdict(ranking_report({"model": 0.025, "popularity": 0.02}, 500)).claim


def ranking_report(recalls, users):
    methods = {name: {"recall": {"mean": recall, "interval": 0.01}} for name, recall in recalls.items()}
    slices = {"all": {"users": users, "methods": methods}}
    measured = {"part": "test", "model": "published", "k": 20, "chance_recall": 0.02, "slices": slices}
    return {"task": "recommend", "evaluation": measured}


def test_every_tuned_number_has_words():
    assert tuple(PART_WORDS) == PARTS and set(FEATURE_WORDS) == set(PRIOR)


def test_choices_without_effect_are_not_shown(shop_model):
    tuning = shop_model.report["tuning"]
    assert not {"Recency", "Trends", "Weights", "New items"} & dict(blend_choices(tuning["blend"], [])).keys()
    assert "Age of the item" not in dict(rerank_weights(tuning["rerank"]["ranker"], []))
    assert "Age of the item" in dict(rerank_weights(tuning["rerank"]["ranker"], shop_model.report["signals"]))


def test_bars_are_to_scale():
    placed = bars([("a", "", 2, 1), ("b", "", -1, 0)])
    assert [(bar.left, bar.width, bar.low, bar.high) for bar in placed] == [(25, 50, 50, 100), (0, 25, 0, 0)]
    assert bars([("a", "", 0, 0)])[0].width == 0


@pytest.mark.parametrize("values", [[0.0], [3.0, 3.0], [7.4, 5.2, 5.1], [-2e6, 1e-9]])
def test_curves_stay_in_their_box(values):
    plot = curves({"train": list(enumerate(values, 1))})
    assert all(0 <= place <= 100 for point in plot.lines["train"] for place in point)
    assert all(len({label for _, label in ticks}) == len(ticks) >= 2 for ticks in (plot.up, plot.across))


def test_markup_in_titles_is_text(marked_up):
    page = render_html(marked_up)
    assert "<img" not in page and text_of(page).count(MARKUP) == 3
    assert not re.search(r"<script|https?:|url\(|@import", page)


# The page sits in a frame because headless Chromium will not make a window as narrow as a phone.
_PROBE = """<iframe width="%d" srcdoc="%s" onload="
  const page = this.contentDocument, boxes = query => [...page.querySelectorAll(query)].map(it => it.getBBox());
  document.querySelector('pre').textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    loaded: this.contentWindow.performance.getEntriesByType('resource').length,
    bar: boxes('.own rect')[0].width,
    curves: boxes('polyline').map(box => box.width),
  })"></iframe><pre></pre>"""


def test_chromium_shows_the_page_on_a_phone(marked_up, tmp_path):
    probe = tmp_path / "probe.html"
    probe.write_text('<meta charset="utf-8">' + _PROBE % (375, html.escape(render_html(marked_up))), "utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}", *OFFLINE]
    done = subprocess.run(
        [chromium(), *flags, "--dump-dom", probe.as_uri()], capture_output=True, timeout=120, check=True
    )
    seen = json.loads(html.unescape(re.findall(r"<pre>(.*)</pre>", done.stdout.decode())[-1]))
    assert seen["title"] == "Sage report: recommend" and seen["text"].count(MARKUP) == 3
    assert (seen["overflow"], seen["loaded"]) == (0, 0)
    assert seen["bar"] > 20 and len(seen["curves"]) == 3 and min(seen["curves"]) > 0

"""The docs' commands run and say what the docs say, and the generated pages are current."""

import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.test_s3 import free_ports

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def test_the_tutorial_runs_as_written(tmp_path):
    shutil.copytree(ROOT / "pipelines", tmp_path / "pipelines")
    script = "".join(blocks("tutorial.md", "sh")).replace("8000", str(free_ports(1)[0]))
    settings = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    with (log := tmp_path / "log").open("w") as file:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=tmp_path, env=settings, stdout=file, stderr=file, start_new_session=True
        )
        try:
            status = shell.wait(timeout=600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = log.read_text("utf-8")
    assert status == 0, printed
    assert [line for block in blocks("tutorial.md", "text") for line in block.splitlines() if line not in printed] == []
    results = re.findall(r"^ *(\d+) +\d +\d{3} +\S+ +\w+ (\w+)", printed, re.MULTILINE)
    assert results == [("6", "Jazz")] * 3 + [("0", "Folk")] * 3 + [("002", "Punk")] * 3


def test_the_database_guide_keeps_duckdb_current(own_model, tmp_path, monkeypatch):
    expected = own_model.recommend([1], k=5, exact=True, rerank=False, exclude_seen=False)["id"].to_pylist()
    monkeypatch.chdir(tmp_path)
    shutil.copytree(own_model.published.output.url, "runs/shop")
    exec(*blocks("databases.md", "python"), made := {})
    assert [it for (it,) in made["best"]] == expected
    assert sorted(it for (it,) in made["database"].sql("select id from items").fetchall()) == sorted(
        {*range(240)} - {expected[0]}
    )


@pytest.mark.parametrize("name", ["keys.md", "commands.md"])
def test_generated_pages_are_current(name):
    page = runpy.run_path(str(ROOT / "docs/references.py"))["PAGES"][name]
    assert (ROOT / "docs" / name).read_text("utf-8") == page(), "Run python docs/references.py"


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

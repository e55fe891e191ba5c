"""The HTTP app, on a real socket."""

import asyncio
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pyarrow as pa
import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

import sage
from sage.query.output import json_rows
from sage.serving import answers
from sage.serving.batching import Batcher
from tests.serving import served
from tests.worlds import command

ROWS = [{"user": 700, "item": 0, "stars": 5, "when": 1_800_000_000}, {"user": 700, "item": 6, "stars": 1, "when": 5}]


@pytest.fixture(scope="module")
def output(shop_model, tmp_path_factory):
    return shutil.copytree(shop_model.published.output.url, tmp_path_factory.mktemp("served") / "out")


@pytest.fixture(scope="module")
def client(output):
    with served(output) as url, httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        yield client


def assert_answers(response, table):
    assert response.status_code == 200, response.text
    assert response.json() == [row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in json_rows(table)]
    assert len(table)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 3, "where": "year >= 2010 and genre <> 'jazz'", "exact": True},
        {"only": [0, 6, 12, 18, 9999], "exclude": [6], "rerank": False},
        {"exclude_seen": False, "reasons": True, "k": 30},
    ],
)
def test_every_option_gives_what_it_does_in_python(client, output, options):
    model = sage.load(output)
    for whom, given in (({"for": [2, 1, 2]}, {"ids": [2, 1, 2]}), ({"history": [1, 7]}, {"histories": [[1, 7]]})):
        assert_answers(client.get("/recommend", params=whom | options), model.recommend(**given, **options))
        assert_answers(client.post("/recommend", json=whom | options), model.recommend(**given, **options))
    for sent, given in (
        ([[1], [], [2, 8]],) * 2,
        (ROWS, pa.Table.from_pylist(ROWS)),
        ({"bought": ROWS}, pa.Table.from_pylist(ROWS)),
    ):
        assert_answers(
            client.post("/recommend", json={"histories": sent} | options), model.recommend(histories=given, **options)
        )
    if "reasons" not in options:
        assert_answers(client.get("/similar", params={"id": [3, 4]} | options), model.similar([3, 4], **options))
        assert_answers(client.post("/similar", json={"id": [3], "type": "user"}), model.similar([3], type="user"))


def test_embed_takes_rows(client, output):
    nodes = [{"item": 900, "title": "jazz record"}]
    found = client.post("/embed", json={"edges": ROWS, "nodes": {"item": nodes}}).json()
    expected = sage.load(output).embed(pa.Table.from_pylist(ROWS), {"item": pa.Table.from_pylist(nodes)})
    assert found == {name: table.to_pylist() for name, table in expected.items()}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/similar?id=9999", None, 404, "no item with the id '9999'"),
        ("/similar?id=1&type=shop", None, 400, "no node type 'shop'"),
        ("/similar?id=1&k=1001", None, 422, "k: Input should be less than or equal to 1000"),
        ("/similar?id=1&wher=1", None, 422, "wher"),
        ("/similar?id=1&where=yaer>1", None, 400, "Did you mean 'year'"),
        ("/similar?id=1&where=(select count(*) from 'job.yaml')>0", None, 400, "not allowed"),
        ("/recommend", None, 422, "say whom"),
        ("/recommend", {"for": [1] * 1001}, 422, "up to 1,000 queries"),
        ("/recommend", {"for": [1] * 200, "k": 1000}, 422, "100,000 results"),
        ("/recommend", {"histories": [{"user": n, "item": 1} for n in range(1001)]}, 400, "up to 1,000 queries"),
        ("/recommend", {"for": [1], "only": "items.csv"}, 422, "only"),
        ("/recommend", {"histories": "edges.csv"}, 422, "histories"),
        ("/recommend", {"histories": {"bought": []}}, 400, "no column"),
        ("/embed", {"edges": "edges.csv"}, 422, "edges"),
        ("/embed", {"edges": [{"user": 1, "item": 2}, {"user": "a", "item": 2}]}, 400, "one type"),
        ("/embed", {}, 400, "nothing to embed"),
        ("/embed", {"nodes": {"item": [{"title": "x" * (5 << 20)}]}}, 413, "4 MiB"),
    ],
)
def test_refusals_name_their_cause_and_no_path(client, output, path, body, status, words):
    response = client.get(path) if body is None else client.post(path, json=body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
    assert str(output) not in response.text


def test_a_body_without_a_length_is_limited_too(client):
    chunks = (b" " * (1 << 20) for _ in range(5))
    assert client.post("/embed", content=chunks, headers={"Content-Type": "application/json"}).status_code == 413


def test_openapi_health_and_metrics(client):
    validate(described := client.get("/openapi.json").json())
    assert {"for", "k", "where", "reasons"} <= {
        it["name"] for it in described["paths"]["/recommend"]["get"]["parameters"]
    }
    assert client.get("/health").json() | {"version": 0} == {"status": "ok", "version": 0, "stale": False}

    def counted():
        samples = (
            it for family in text_string_to_metric_families(client.get("/metrics").text) for it in family.samples
        )
        return sum(
            it.value
            for it in samples
            if it.name == "sage_requests_total" and it.labels == {"route": "/similar", "status": "404"}
        )

    before = counted()
    client.get("/similar?id=none")
    assert counted() == before + 1


def test_other_addresses_and_names_need_a_token(client, output):
    assert client.get("/similar?id=1", headers={"Host": "shop.example"}).status_code == 421
    refused = command("serve", output, "--host", "0.0.0.0")
    assert refused.returncode == 2 and "SAGE_TOKEN" in refused.stderr
    taken = command("serve", output, "--port", client.base_url.port)
    assert taken.returncode == 2 and "Cannot listen" in taken.stderr


def test_requests_that_wait_together_are_answered_together_and_fail_alone(shop_model):
    sizes, questions = [], [[1], [2, 3], [9999], ["2"], [4]]
    options = {"k": 2, "type": None}

    async def ask_all():
        with ThreadPoolExecutor(2) as threads:
            batcher = Batcher(threads, sizes.append)
            asked = (
                batcher.ask("kind", it, lambda batch: answers.similar(shop_model, batch, options)) for it in questions
            )
            return await asyncio.gather(*asked, return_exceptions=True)

    found = asyncio.run(ask_all())
    assert sizes == [1, 4] and "9999" in str(found.pop(2))
    assert [[row["id"] for row in rows] for rows in found] == [
        shop_model.similar(it, 2)["id"].to_pylist() for it in ([1], [2, 3], [2], [4])
    ]


def test_no_request_fails_while_versions_change(client, output):
    stop, seen, model = threading.Event(), [], sage.load(output)

    def keep_asking(path):
        while not stop.wait(0.02):
            response = client.get(path)
            seen.append((response.status_code, response.headers.get("Sage-Version")))

    def served_now():
        deadline = time.monotonic() + 120
        while client.get("/health").json()["version"] < model.version and time.monotonic() < deadline:
            time.sleep(0.05)
        return client.get("/recommend?for=700&k=300")

    with ThreadPoolExecutor(3) as threads:
        askers = [
            threads.submit(keep_asking, it)
            for it in ("/similar?id=1", "/recommend?for=1", "/recommend?history=7&where=year>1990")
        ]
        try:
            model.update(pa.Table.from_pylist(ROWS))
            assert len(served_now().json()) == 238
            model.update(remove={"item": [12]}, compact=True)
            assert len(served_now().json()) == 237
            model.erase({"item": [18]})
            assert len(served_now().json()) == 236
            model.rollback(1)
            assert served_now().status_code == 404
        finally:
            stop.set()
        [it.result() for it in askers]
    assert {status for status, _ in seen} == {200} and len({version for _, version in seen}) >= 3
    (output / "versions/00000006.json").write_text(json.dumps({"format": 99}))
    while not client.get("/health").json()["stale"]:
        time.sleep(0.05)
    assert client.get("/similar?id=1").headers["Sage-Version"] == "5"
    (output / "versions/00000006.json").unlink()

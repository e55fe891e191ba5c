"""Task `complete`: scores against their formulas, ranks against counting, and what users ask of it."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from torch.nn import functional

import sage
from sage.core.decoders import DECODERS, Maths
from sage.core.errors import DataError, JobError, QueryError
from sage.core.jobfile import load_job
from sage.core.progress import Reporter
from sage.kernels.relations import count_ranks
from sage.nn.answers import cross_entropy
from sage.nn.decoders import Posterior, Relations
from sage.nn.paths import Paths
from sage.pipeline import Run
from sage.sampling.subgraphs import FactSampler
from sage.store.facts import FactGraph, Facts
from sage.training.workers import Workers
from tests.facts import GROUPS, fact_job, family_facts, grouped_facts, triples
from tests.messy import as_tensors, assert_same_with_gradients
from tests.runs import vectors_of

SMALL = {"model": {"dim": 16}, "train": {"steps": 60, "learning_rate": 0.03}}


def formula(name, h, r, t):
    if name == "complex":
        h, r, t = (torch.complex(it[::2], it[1::2]) for it in (h, r, t))
        return (h * r * t.conj()).sum().real
    if name == "hole":
        return r @ torch.stack([h @ t.roll(-shift) for shift in range(8)]) / 8**0.5
    if name == "cp":
        return (h[:4] * r * t[4:]).sum()
    return h @ r @ t if name == "rescal" else -(h + r - t).square().sum() if name == "transe" else (h * r * t).sum()


@pytest.mark.parametrize("name", DECODERS)
def test_decoder_is_its_formula(name):
    torch.manual_seed(0)
    relations, codes = Relations(name, 8, 4), torch.tensor([3, 0, 3, 1, 1])
    heads, tails = torch.randn(2, 5, 8).unbind()
    leaves, queries = [heads.requires_grad_(), tails.requires_grad_(), relations.weight], relations(heads, codes)
    expected = torch.stack([formula(name, *it) for it in zip(heads, relations.weight[codes], tails, strict=True)])
    if (pairs := relations.decoder.pairs(heads, tails)) is not None:
        torch.testing.assert_close((pairs * relations.weight[codes]).sum(1), expected)
    arrays = (it.detach().numpy() for it in (heads, relations.weight, codes))
    np.testing.assert_allclose(DECODERS[name](8, Maths()).queries(*arrays), queries.detach(), atol=1e-5)
    assert_same_with_gradients((queries * relations.decoder.candidates(tails)).sum(1), expected, leaves)


def test_losses_match_torch():
    torch.manual_seed(0)
    queries, table = torch.randn(700, 6, requires_grad=True), torch.randn(150, 6, requires_grad=True)
    answers = torch.randint(150, (700,))
    codes = torch.randint(4, (700,))
    bias = torch.rand(150)
    weights = torch.rand(700)
    scores = queries @ table.T + bias * (1 - functional.one_hot(answers, 150))
    expected = functional.cross_entropy(scores, answers, reduction="none") @ weights
    assert_same_with_gradients(cross_entropy(queries, table, answers, bias, weights), expected, [queries, table])

    relations = Relations("distmult", 6, 4)
    cubes = (2 * queries.abs() ** 3 + relations.weight[codes].abs() ** 3).sum(1) @ weights
    assert_same_with_gradients(relations.penalty(queries, queries, codes, weights), cubes, [queries, relations.weight])

    posterior, normal = Posterior(6), torch.distributions.Normal
    spread = Posterior.PRIOR * posterior.log_spread(queries).exp()
    draws, divergences = posterior(queries)
    assert ((draws - queries) / spread).std().item() == pytest.approx(1, abs=0.05)
    expected = torch.distributions.kl_divergence(normal(queries, spread), normal(0, Posterior.PRIOR)).sum(1)
    assert_same_with_gradients(divergences, expected, [queries, *posterior.parameters()], 1e-3)


def test_ties_get_their_mean_rank_and_known_answers_none():
    scores = np.array([[1, 1, 1, 1, 1], [5, 3, 3, 9, 1], [np.nan, 0, 1, 2, np.nan]], np.float32)
    ranks, known = np.empty(3), (np.array([0, 0, 3, 3]), np.array([0, 1, 4]))
    count_ranks(scores, np.array([0, 1, 0]), *known, ranks)
    assert ranks[:2].tolist() == [3, 2.5] and ranks[2] >= 5


@pytest.fixture(scope="module")
def facts():
    return grouped_facts(np.random.default_rng(0))


@pytest.fixture(scope="module")
def model(facts, tmp_path_factory):
    """The default model. One test fact names an entity that training lacks."""
    test = pa.concat_tables([facts[:40], triples([999], ["like"], [3])])
    names = pa.table({"id": range(120), "name": [f"thing {it}" for it in range(120)]})
    job = fact_job(facts[80:], split={"valid": facts[40:80], "test": test}, **SMALL)
    job["nodes"] = {"thing": {"path": names, "keep": ["name"]}}
    return sage.run(job, output=tmp_path_factory.mktemp("facts"), quiet=True)


def test_reported_ranks_are_those_of_the_exported_vectors(model, facts, tmp_path):
    model.export(tmp_path, "candidate")
    vectors = torch.from_numpy(vectors_of(pq.read_table(tmp_path / "thing").sort_by("id")))
    weights, rows = torch.from_numpy(model.published.segment.array("relations")), facts.to_pylist()
    both = [(it["head"], 2 * ["fears", "feeds", "like"].index(it["relation"]) + 1, it["tail"]) for it in rows]
    both = [[(head, code, tail), (tail, code - 1, head)] for head, code, tail in both]
    known, ranks = {it for pair in both for it in pair}, []
    for asker, code, answer in (it for pair in both[:40] for it in pair):
        scores = [formula("complex", vectors[asker], weights[code], it) for it in vectors]
        ranks.append(
            1 + sum(it > scores[answer] and (asker, code, rival) not in known for rival, it in enumerate(scores))
        )
    measured = model.report["evaluation"]
    figures = measured["slices"]["all"]["methods"]
    assert (model.report["model"], measured["unknown"]) == ("complex", 2)
    assert figures["model"]["mrr"]["mean"] == pytest.approx(sum(1 / np.array(ranks)) / 82, abs=1e-3)
    assert figures["model"]["hits_at_10"]["mean"] > 2 * figures["popularity"]["hits_at_10"]["mean"]


def test_predictions_are_new_facts_and_need_no_torch(model, facts, tmp_path):
    questions = triples([None, 7], ["feeds", "fears"], [7, None])
    found = model.predict(questions, k=200)
    stored = [tuple(it.values()) for it in facts[80:].to_pylist()]
    known = [{h for h, *rest in stored if rest == ["feeds", 7]}, {t for *rest, t in stored if rest == [7, "fears"]}]
    for number, group in enumerate([0, 3]):
        own = [it for it in found.to_pylist() if it["query"] == number]
        assert known[number] and {it["id"] for it in own} == set(range(120)) - known[number]
        assert [it["rank"] for it in own] == list(range(1, len(own) + 1))
        assert own[0]["id"] % GROUPS == group and own[0]["name"] == f"thing {own[0]['id']}"
    assert model.predict(questions, k=5)["id"] == model.predict(questions, k=5, exact=True)["id"]
    assert not len(model.predict(questions[:0]))
    pyarrow.csv.write_csv(questions, tmp_path / "asked.csv")
    code = "import sys, sage; found = sage.load(sys.argv[1]).predict(sys.argv[2], k=1)\n"
    code += "print(found['id'].to_pylist(), 'torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, model.job.output, tmp_path / "asked.csv"], text=True)
    assert printed.strip() == f"{[it['id'] for it in found.to_pylist() if it['rank'] == 1]} False"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, "like", 2), r"row 1 .*exactly one"),
        ((None, "like", None), "exactly one"),
        ((1, "liked", None), r"row 1 .*'liked'. Did you mean 'like'"),
        ((1, None, None), "relation is missing"),
        ((None, "like", 500), r"column 'tail', row 1 .*has no 500"),
    ],
)
def test_bad_questions_are_named(model, row, message):
    with pytest.raises(DataError, match=message):
        model.predict(triples(*zip((0, "like", None), row, strict=True)))


def test_what_cannot_work_says_what_can(model, facts, tmp_path):
    with pytest.raises(QueryError, match="nbfnet or rgcn"):
        model.predict(triples([500], ["like"], [None]), edges=triples([500], ["like"], [2]))
    with pytest.raises(QueryError, match="predict"):
        model.recommend([1])
    for changes, message in [
        ({"model": "transe", "split": {"test": facts, "context": facts}}, "Use nbfnet"),
        ({"split": {"context": facts}}, "a file as split.test"),
        ({"model": {"name": "cp", "dim": 7}}, "7 is odd"),
        ({"model": {"name": "cp", "decoder": "hole"}}, "a decoder itself"),
        ({"task": "embed", "model": "hole"}, "complete"),
        ({"edges": {"facts": fact_job(facts)["edges"]["facts"] | {"relation": None}}}, "relation: COLUMN"),
    ]:
        with pytest.raises(JobError, match=message):
            sage.run(fact_job(facts) | changes, output=tmp_path, quiet=True)


def test_rgcn_places_a_new_entity_by_its_facts(facts, tmp_path):
    settings = SMALL | {
        "model": {"name": "rgcn", "decoder": "complex", "dim": 16, "hidden": 16},
        "split": {"valid": 0, "test": 0},
    }
    model = sage.run(fact_job(facts, **settings), output=tmp_path, quiet=True)
    edges = triples([500] * 6, ["like"] * 3 + ["feeds"] * 3, [2, 8, 14, 3, 9, 15])
    found = model.predict(triples([500, 20], ["fears", "like"], [None, None]), edges=edges, k=40)
    assert [it % GROUPS for it in found["id"].to_pylist()[:3]] == [4] * 3
    assert 500 in found["id"].to_pylist()[40:]


@pytest.mark.parametrize("name", ["rgcn", "nbfnet"])
def test_predictions_follow_updates_and_removals(name, facts, tmp_path):
    settings = {"model": {"name": name, "dim": 8, "hidden": 8, "hops": 1}, "train": {"steps": 3}}
    model = sage.run(fact_job(facts, split={"valid": 0, "test": 0}, **settings), output=tmp_path, quiet=True)
    model.update(edges=triples([500, 500], ["like"] * 2, [2, 8]), remove={"thing": pa.table({"head": [14]})})
    questions, edges = triples([500], ["like"], [None]), triples([500, 501], ["like"] * 2, [20, 500])
    found = sage.load(tmp_path).predict(questions, edges=edges, k=200)
    wanted = sorted({*range(120), 500, 501} - {2, 8, 14, 20})
    assert sorted(found["id"].to_pylist()) == wanted
    model.update(compact=True)
    assert sorted(sage.load(tmp_path).predict(questions, edges=edges, k=200)["id"].to_pylist()) == wanted


def test_heads_and_tails_of_two_types(facts, tmp_path):
    job = fact_job(facts.set_column(2, "tail", pa.array([f"t{it}" for it in facts["tail"].to_pylist()])), **SMALL)
    job["edges"]["facts"]["target"] = {"type": "other", "column": "tail"}
    model = sage.run(job, output=tmp_path, quiet=True)
    assert model.report["evaluation"]["slices"]["all"]["methods"]["model"]["hits_at_10"]["mean"] > 0.4
    tail, head = model.predict(triples([1, None], ["feeds"] * 2, [None, "t1"]), k=1)["id"].to_pylist()
    assert (int(tail[1:]) % GROUPS, int(head) % GROUPS) == (2, 0)


def test_an_unseen_graph_is_measured_on_its_own_entities(tmp_path):
    random = np.random.default_rng(0)
    old, (parents, grandparents) = family_facts(random, "old"), family_facts(random, "new")
    split = {"valid": 0, "context": pa.concat_tables([parents, grandparents[30:]]), "test": grandparents[:30]}
    settings = {"model": {"hops": 2, "hidden": 16, "dim": 8}, "train": {"steps": 40, "learning_rate": 0.02}}
    model = sage.run(fact_job(pa.concat_tables(old), split=split, **settings), output=tmp_path, quiet=True)
    assert model.report["model"] == "nbfnet"
    assert model.report["evaluation"]["slices"]["all"]["methods"]["model"]["mrr"]["mean"] > 0.8
    # A newcomer to the stored graph is found through stored facts.
    parent, grandparent = old[0][-1:].to_pylist()[0]["head"], old[0][-1:].to_pylist()[0]["tail"]
    questions = triples(["baby", None], ["grandparent"] * 2, [None, grandparent])
    found = model.predict(questions, edges=triples(["baby"], ["parent"], [parent]), k=1)
    assert found["id"].to_pylist() == [grandparent, "baby"]


def task_of(job, folder):
    run = Run(load_job(job, {"output": folder}), Reporter(quiet=True))
    return run._fitting(run.ingest()).task("train")


@pytest.mark.parametrize("name", ["rgcn", "nbfnet"])
def test_a_step_cannot_see_its_own_facts(name, facts, tmp_path):
    task = task_of(fact_job(facts, model={"name": name, "dim": 8, "hidden": 8, "hops": 1}), tmp_path)
    asked, source = task._batches.facts(0)[0].both_ways(), task.batch(0, Workers()).source
    block = source.batch.blocks[-1] if name == "rgcn" else source
    seen = set(zip(np.repeat(block.dst_nodes, np.diff(block.offsets)), block.neighbours, strict=True))
    assert len(seen) > 1000 and not seen & set(zip(asked.askers, asked.answers, strict=True))


def test_paths_match_dense_maths_and_keep_to_their_reach(tmp_path):
    task = task_of(fact_job(grouped_facts(np.random.default_rng(0), 60, 70), model="nbfnet"), tmp_path)
    graph, codes = FactGraph(task.graph, "all"), torch.tensor([0, 5, 1])
    askers = graph.stored.degrees.argsort()[[-1, -1, -2]]
    every = Facts.listed(graph.stored, np.arange(graph.size))
    hidden = every.take(every.askers == askers[0]).take(slice(1)).both_ways()
    sampler, every = FactSampler(graph, 99, 0, facts=hidden), every.take(~every.among(hidden))
    assert np.bincount(sampler.subgraphs(askers, 3, 2).questions).max() == 1 + 3 * 2
    graphs = as_tensors(sampler.subgraphs(askers, 3, 99))
    paths = Paths(4, 5, 6, 3)
    entities = torch.randn(graph.size, 5)
    asked, reached = paths.questions[codes], functional.one_hot(torch.from_numpy(askers), graph.size)[..., None].float()
    matrix = torch.zeros(graph.size, 6, graph.size).index_put(
        tuple(torch.from_numpy(it).long() for it in vars(every).values()), torch.ones(()), accumulate=True
    )
    h = start = reached * asked[:, None]
    for edges, update, norm in zip(paths.edges, paths.updates, paths.norms, strict=True):
        messages = torch.einsum("qud,urv,qrd->qvd", h, matrix, edges(asked).view(3, 6, 4)) + start
        reached = (reached + matrix.sum(1).T @ reached).sign()
        h = (h + norm(update(torch.cat([h, messages], 2))).relu()) * reached
    scores = paths.output((paths.of_path(h) + paths.of_entity(entities) + paths.of_question(asked)[:, None]).relu())
    assert len(graphs.nodes) == reached.sum() < 3 * graph.size
    expected = scores[graphs.questions, graphs.nodes, 0]
    assert_same_with_gradients(paths(graphs, codes, entities), expected, list(paths.parameters()))

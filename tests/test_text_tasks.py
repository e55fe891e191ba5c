"""Text tasks from files to predictions, and their answers to bad input."""

import gzip
import json
import re

import numpy as np
import pyarrow as pa
import pytest
import torch

import sage
from sage.core.errors import DataError, JobError, QueryError, SageError
from sage.core.jobfile import load_job
from sage.nn.text.kes import SubgraphEncoder
from sage.tables.text.examples import Reader, split_words
from sage.tables.text.labels import Tags, target_tokens
from sage.tables.text.sentences import read_sentences
from tests.runs import job_file
from tests.texts import conllu, entail_job, facts, knowledge_job, pairs, sentence_job

GOOD = conllu(("Ann", 2, "nsubj"), ("sings", 0, "root"))


def read(task, path, **text):
    return Reader(load_job({"task": task, "text": {"path": str(path), **text}})).labelled(str(path)).to_pylist()


def headline(model):
    return next(iter(model.info()["metrics"]["model"].values()))["mean"]


@pytest.fixture(scope="module")
def knowledge(tmp_path_factory):
    return sage.run(knowledge_job(facts(), tmp_path_factory.mktemp("facts")), quiet=True).job.output


@pytest.fixture(scope="module")
def entailment(knowledge, tmp_path_factory):
    return sage.run(entail_job(tmp_path_factory.mktemp("entail"), knowledge), quiet=True)


def test_several_graphs_and_nodes_that_are_not_tokens(tmp_path):
    rows = [
        "# translation = Sie singt, ja.",
        "0.1\twant-01\t_\t_\t_\t_\t_\t_\t_\t_",
        "1-2\tShe's\t_\t_\t_\t_\t_\t_\t_\t_",
        "1\tShe\tshe\tPRON\t_\t_\t2\tnsubj\t2:nsubj:pass\tAmr=0.1:ARG0\t_\tARG0",
        "2\t's\tbe\tAUX\t_\t_\t0\troot\t0:root\t_\tbe.01\tV",
        "3\ther self\t_\t_\t_\t_\t2\tobj\t_\tCoref=1:same|Amr=0.1:ARG1,2:mod\t_\t_",
    ]
    (tmp_path / "a.conllu.gz").write_bytes(gzip.compress(("\ufeff" + "\r\n".join(rows)).encode()))
    graphs = ["dependencies", "enhanced", "roles", "Coref", "Amr"]
    (row,) = read("translate", tmp_path, graphs=graphs, features=["upos", "shape"])
    assert (row["words"], row["length"]) == (["She", "'s", "her self", "want-01"], 3)
    assert row["features"][:2] == ["upos=PRON", "shape=Xxx"] and row["features"][4] is None
    assert list(zip(row["heads"], row["dependents"], row["arcs"], strict=True)) == [
        *[(1, 0, "dependencies:nsubj"), (1, 2, "dependencies:obj"), (1, 0, "enhanced:nsubj:pass")],
        *[(1, 0, "roles:ARG0"), (0, 2, "Coref:same"), (3, 0, "Amr:ARG0"), (3, 2, "Amr:ARG1"), (1, 2, "Amr:mod")],
    ]
    assert row["labels"] == ["▁Sie", "▁singt", ",", "▁ja", "."]
    for task in ("translate", "label-roles"):
        text = {"path": str(tmp_path / "a.conllu.gz"), "graphs": ["Amr", "Coref"]}
        job = sentence_job(task, tmp_path / task, 1, text=text, split={"test": 0}, train={"steps": 30})
        found = sage.run(job, overrides={"train.learning_rate": 0.02}, quiet=True).predict(text["path"]).to_pylist()
        assert [it.get("translation") or it["label"] for it in found] in (["Sie singt, ja."], ["ARG0"])


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("tag", conllu(("a", 2, "x"), ("b", 1, "x")), "line 4: the heads lead from word 1 back to itself"),
        ("tag", conllu(("a", 0, "x"), ("b", 7, "x")), "line 5: the head is '7'"),
        ("tag", conllu(("a", "one", "x")), "line 4: .*'one'"),
        ("tag", GOOD + GOOD, "line 6: the id is '1', where 3 comes next"),
        ("tag", "1 a _ _ _ _ 0 root _ _\n", "line 4: found 1 columns"),
        ("tag", "# sent_id = 2\n", "line 4: the sentence has no words"),
        ("tag", conllu(*[("a", 0, "x")] * 257), "line 4: the sentence has 257 words.*text.max_length"),
        ("tag", GOOD.replace("_\n", "NE=PER\n"), "line 4: 'PER' is not an IOB2 tag"),
        ("tag", GOOD.replace("Ann", "\udce9"), "line 4: this is not UTF-8"),
        ("label-roles", GOOD.replace("_\n", "_\tsing.01\n"), "line 4: found 0 role columns for 2 predicates"),
        ("extract-relations", f"# relations = 1 2-3 x\n{GOOD}", "line 4: '1 2-3 x' does not mark two spans"),
        ("extract-relations", f"# relations = 1 2\n{GOOD}", "line 4: two spans have no label"),
        ("extract-relations", f"# relations = 1 2 a, 2 1 b\n{GOOD}", "line 4: .* marks more than two spans"),
        ("extract-relations", f"# relations = 1 2 a\n# relations = 2 1 b\n{GOOD}", "line 5: .* 'relations' twice"),
        ("tag", conllu(("a", "9" * 5000, "x")), "line 4: "),
        ("label-roles", GOOD, "has nothing for the task"),
        ("translate", GOOD, "line 1: the sentence has no translation"),
    ],
)
def test_a_bad_sentence_is_named_by_file_and_line(task, text, message, tmp_path):
    (path := tmp_path / "bad.conllu").write_bytes(f"{GOOD}\n{text}".encode(errors="surrogateescape"))
    with pytest.raises(DataError, match=f"bad.conllu,? {message}"):
        read(task, path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": None}, "needs its examples"),
        ({"task": "embed"}, "the task embed reads edges"),
        ({"model.name": "bilsmt"}, "Did you mean 'bilstm'"),
        ({"text.graphs": ["roles"]}, "remove `roles`"),
        ({"text.graphs": ["dependency"]}, "no sentence has an arc of 'dependency'"),
        ({"text.features": []}, "no input"),
        ({"graph.placement": "sharded"}, "takes no nodes"),
        ({"text.path": "absent.conllu"}, "absent.conllu: no file is there"),
        ({"task": "tag"}, "Every label in the training data is 'O'"),
    ],
)
def test_a_bad_job_says_what_to_change(changes, message, tmp_path):
    with pytest.raises(SageError, match=message):
        sage.run(sentence_job("label-roles", tmp_path, 5), overrides=changes, quiet=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#love O\nRome B-LOC\n", ["#love", "Rome"]),
        ("# sent_id = 1\n# O\nRome B-LOC\n", ["#", "Rome"]),
        ("1 CD B-NP O\nRome NNP I-NP B-LOC\n", ["1", "Rome"]),
        ("1\tO\t\nRome\tB-LOC\t\t\n", ["1", "Rome"]),
        ("\ufeff# a note\r1\tin\tO\t-\r2\tRome\tB-LOC\t-\r", ["in", "Rome"]),
        ("# skipped\nAnn O\n\nin O\r\nRome B-LOC", ["in", "Rome"]),
    ],
)
def test_iob2_as_people_save_it(text, words, tmp_path):
    (path := tmp_path / "tags.iob2").write_bytes(text.encode())
    (row,) = read("tag", path, graphs=[], skip="skipped")
    assert (row["words"], row["labels"]) == (words, ["O", "B-LOC"])


def test_numbered_iob2_keeps_its_words_and_its_order(tmp_path):
    (path := tmp_path / "tags.iob2").write_text("1\tAnn\n2\tsings\n")
    (sentence,) = read_sentences(str(path))
    Tags(None).write(sentence, ["B-PER", "O"])
    assert sentence.lines == ["1\tAnn\tB-PER", "2\tsings\tO"]
    path.write_text("1 a O\n2 b O\n4 c O\n")
    with pytest.raises(DataError, match="line 3: the id is '4', where 3 comes next"):
        read("tag", path, graphs=[])


def test_marks_stay_in_their_words():
    assert split_words("हिन्दी, nai\u0308ve") == ["हिन्दी", ",", "naïve"]
    assert target_tokens("हिन्दी!") == ["▁हिन्दी", "!"]


def test_weights_without_word_states_load_and_add_nothing():
    encoder = SubgraphEncoder(4, 4, 6, [], 0.0)
    encoder.load_state_dict({name: it for name, it in encoder.state_dict().items() if not name.startswith("words.")})
    assert not encoder.words(torch.ones(1, 4)).any()


def test_iob2_is_joined_to_its_syntax_and_written_back(tmp_path):
    job, parses, tagged = sentence_job("tag", tmp_path), "", ""
    for number, block in enumerate((tmp_path / "train.conllu").read_text().strip().split("\n\n")):
        rows = [row.split("\t") for row in block.split("\n")]
        parses += f"# sent_id = {number}\n{re.sub('NE=.*', '_', block)}\n\n"
        tagged += "\n".join([f"# sent_id = {number}", *(f"{it[0]}\t{it[1]}\t{it[9][3:]}\t-" for it in rows), "\n"])
    (tmp_path / "parses.conllu").write_text(parses)
    (tmp_path / "train.iob2").write_text(f"{tagged}# sent_id = new\n1 Ann B-PER\n")
    job["text"] |= {"path": tmp_path / "train.iob2", "syntax": tmp_path / "parses.conllu"}
    job["split"] = {"valid": 0.1, "test": 0.1}
    with pytest.raises(DataError, match=r"train\.iob2, line \d+: .* no sentence of these words with the sent_id 'new'"):
        sage.run(job, quiet=True)
    model = sage.run(job, overrides={"text.unparsed": "keep"}, quiet=True)
    assert model.report["evaluation"]["model"] == "before refit" and headline(model) > 0.7

    block = "# sent_id = x\n1\tw1\t{}\t-\n2\tw2\t{}\t-\n\n"
    (tmp_path / "new.iob2").write_text(block.format("O", "O"))
    (tmp_path / "new.conllu").write_text(other := f"# sent_id = x\n{GOOD}")
    with pytest.raises(DataError, match="no sentence of these words"):
        read("tag", tmp_path / "new.iob2", syntax=str(tmp_path / "new.conllu"))
    (tmp_path / "new.conllu").write_text(f"{other.replace('Ann', 'w1').replace('sings', 'w2')}\n{other}")
    found = model.predict(tmp_path / "new.iob2", edges=tmp_path / "new.conllu", to=tmp_path / "found.iob2")
    assert (tmp_path / "found.iob2").read_text() == block.format("B-PER", "O")
    assert found.drop_columns("score").to_pylist() == [dict(sentence=0, first=1, last=1, text="w1", label="PER")]  # noqa: C408
    (tmp_path / "new.conllu").write_text(conllu(("unheard", 0, "of"), ("of", 1, "label")))
    model.predict(tmp_path / "new.conllu", to=tmp_path / "found.conllu")
    assert (tmp_path / "found.conllu").read_text().count("\tNE=") == 2


def test_a_text_model_rolls_back_and_refuses_other_queries(tmp_path):
    job = sentence_job("tag", tmp_path, 20, train={"steps": 1})
    before = sage.run(job, quiet=True).predict(job["split"]["test"])
    model = sage.run(job, overrides={"seed": 1}, force=True, quiet=True)
    assert model.predict(job["split"]["test"]) != before
    model.rollback()
    assert model.predict(job["split"]["test"]) == before
    others = {"similar": [1], "export": tmp_path, "recommend": [1], "erase": {"word": [1]}, "update": facts(1)}
    for name, argument in (others | {"embed": facts(1), "predict": None}).items():
        with pytest.raises(SageError, match=r"predict|Name a CoNLL-U"):
            getattr(model, name)(argument)


def test_without_its_graph_a_model_fails(knowledge, entailment, tmp_path):
    plain = sage.run(sentence_job("extract-relations", tmp_path), overrides={"text.graphs": []}, quiet=True)
    assert headline(plain) < 0.4
    alone = sage.run(entail_job(tmp_path / "alone", None, "hbmp", 10), quiet=True)
    assert headline(alone) < 0.45 and headline(entailment) > 0.95
    with pytest.raises(QueryError, match="uses no subgraph"):
        alone.predict(pairs(range(1)), subgraph=True)


def test_entailment_shows_its_subgraph(entailment, tmp_path):
    table = pa.table({"premise": ["A W3!", "Nothing known"], "hypothesis": ["the w5", "at all"]})
    first, unlinked = entailment.predict(table, subgraph=True, to=tmp_path / "found.json").to_pylist()
    assert first["label"] == "contradiction" and first["contradiction"] > 0.9
    sides = {it["name"]: it["side"] for it in first["concepts"]}
    assert sides == {"w3": "premise", "w5": "hypothesis", "w4": "neighbour"}
    assert {tuple(it.values()) for it in first["facts"]} == {("w3", "same", "w4"), ("w3", "opposite", "w5")}
    assert unlinked["concepts"] == unlinked["facts"] == []
    assert sum(unlinked[name] for name in ("entailment", "neutral", "contradiction")) == pytest.approx(1)
    assert entailment.predict(table.slice(1))["neutral"][0].as_py() == pytest.approx(unlinked["neutral"], abs=1e-5)
    assert json.loads((tmp_path / "found.json").read_text())[0]["facts"] == first["facts"]
    assert not len(entailment.predict(table.slice(0, 0), subgraph=True))


def test_bad_pairs_are_named_by_file_and_row(entailment, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("premise,hypothesis,label\na,b,neutral\nc,,-\n")
    job = entail_job(tmp_path, None, steps=1) | {"split": {"test": path}}
    with pytest.raises(DataError, match=r"pairs\.csv: column 'label', row 1 .*'-' is not one of contradiction"):
        sage.run(job, quiet=True)
    assert sage.run(job, overrides={"text.skip": "-"}, quiet=True).report["evaluation"]["slices"]["all"]["pairs"] == 1
    path.write_text("premise,hypothesis\na,b\nc, \n")
    with pytest.raises(DataError, match=r"pairs\.csv: column 'hypothesis', row 1 .* is not a sentence"):
        entailment.predict(path)
    with pytest.raises(JobError, match="has no model"):
        sage.run(entail_job(tmp_path, tmp_path / "absent"), quiet=True)


def test_the_knowledge_graphs_job_runs_first_and_once(tmp_path, capsys):
    import pyarrow.parquet as pq

    pq.write_table(facts(5), tmp_path / "facts.parquet")
    job = entail_job(tmp_path, job_file(knowledge_job("facts.parquet", "facts"), tmp_path), "match-lstm", 1)
    sage.run(job, quiet=True)
    assert sage.run(job).version == 1 and capsys.readouterr().err.count("Skipping training") == 2


def test_a_frozen_encoder_gives_each_word_its_pieces_and_is_cached(tmp_path, monkeypatch):
    import transformers

    from sage.nn.text.frozen import FrozenEncoder

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "it", "is", "##s", "."]
    sizes = {"dim": 8, "hidden_dim": 8, "n_heads": 2, "n_layers": 2, "max_position_embeddings": 16}
    bert = transformers.DistilBertModel(transformers.DistilBertConfig(vocab_size=len(pieces), **sizes)).eval()
    bert.save_pretrained(folder := str(tmp_path / "bert"))
    transformers.BertTokenizer(vocab={it: at for at, it in enumerate(pieces)}).save_pretrained(folder)
    texts, cpu = [[["its", "."], ["is"]], [["it"] * 30, ["."]]], torch.device("cpu")
    with torch.no_grad():
        states = bert(torch.tensor([[2, 5, 7, 8, 3, 6, 3]]), output_hidden_states=True).hidden_states[1][0].numpy()
    found = FrozenEncoder(folder, 1).lookup(texts, cpu, True)
    np.testing.assert_allclose(found([0]), [states[1:3].mean(0), states[3], states[5]], atol=0.05)
    assert found([1]).any(1).tolist() == [True] * 12 + [False] * 18 + [True]
    inputs = bert.get_input_embeddings().weight.detach().numpy()
    static = FrozenEncoder(folder, 0).lookup(texts, cpu, True)([0])
    np.testing.assert_allclose(static, [inputs[[5, 7]].mean(0), inputs[8], inputs[6]], atol=1e-3)

    job = entail_job(tmp_path, None, "bert", 2)
    model = sage.run(job, overrides={"text.encoder": folder, "text.features": []}, quiet=True)
    monkeypatch.delattr(FrozenEncoder, "encode")
    assert len(model.predict(job["split"]["test"])) == 180

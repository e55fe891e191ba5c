"""The tasks on text. Each world's answers follow from its graph alone."""

from functools import partial

import sage
from tests.cases import Case
from tests.texts import WORLDS, entail_job, facts, knowledge_job, pairs, sentence_job, without_answers


def _check_sentences(model, folder):
    """Predicting a file whose answers were removed restores nearly all of its sentences."""
    given = model.job.split.test
    with open(given) as file:
        (folder / "blank.conllu").write_text(without_answers(actual := file.read()))
    table = model.predict(folder / "blank.conllu", to=folder / "found.conllu")
    both = list(zip(actual.split("\n\n"), (folder / "found.conllu").read_text().split("\n\n"), strict=True))
    assert sum(first == second for first, second in both) > 0.8 * len(both)
    assert table == model.predict(given)
    return table


def _entail_job(folder):
    return entail_job(folder, sage.run(knowledge_job(facts(), folder / "facts"), quiet=True).job.output)


def _check_pairs(model, folder):
    table = model.predict(test := pairs(range(360, 390)))
    assert sum(first == second for first, second in zip(table["label"], test["label"], strict=True)) > 0.9 * len(test)
    return table


CASES = {
    **{task: Case(partial(sentence_job, task), _check_sentences, False, True, None) for task in WORLDS},
    "entail": Case(_entail_job, _check_pairs, vectors=False, workers=True, tolerance=None),
}

"""Knowledge graphs with planted rules."""

import numpy as np
import pyarrow as pa

GROUPS = 6
# How many groups further on a fact's tail lies than its head.
SHIFTS = {"like": 0, "feeds": 1, "fears": 2}


def triples(heads, relations, tails):
    return pa.table({"head": heads, "relation": relations, "tail": tails})


def grouped_facts(random, entities=120, count=1500, ring=True):
    """In a `ring`, the first group follows the last."""
    heads, kinds = random.integers(entities, size=count), random.integers(len(SHIFTS), size=count)
    tails = random.integers(entities // GROUPS, size=count) * GROUPS + (heads + kinds) % GROUPS
    return triples(heads, np.array(list(SHIFTS))[kinds], tails).filter(ring | (heads % GROUPS + kinds < GROUPS))


def family_facts(random, prefix, people=150):
    """Everyone but the first ten has a parent. Returns those facts, and the grandparents that follow from them."""
    parents = {child: int(random.integers(max(0, child - 30), child)) for child in range(10, people)}
    grandparents = {child: parents[parent] for child, parent in parents.items() if parent in parents}
    return [
        triples([f"{prefix}{it}" for it in pairs], [name] * len(pairs), [f"{prefix}{it}" for it in pairs.values()])
        for name, pairs in (("parent", parents), ("grandparent", grandparents))
    ]


def fact_job(facts, **changes):
    ends = {"source": {"type": "thing", "column": "head"}, "target": {"type": "thing", "column": "tail"}}
    return {"task": "complete", "edges": {"facts": {"path": facts, "relation": "relation", **ends}}, **changes}


def right_group(model, entities=24):
    """Asks for tails and for heads. Returns the answers, and the share in the planted group: by chance, one in six."""
    askers, kinds = np.arange(entities) // 2 * GROUPS + 2 + np.arange(entities) % 2, np.arange(entities) % len(SHIFTS)
    for_tail = np.arange(entities) < entities // 2
    questions = triples(
        pa.array(askers, mask=~for_tail), np.array(list(SHIFTS))[kinds], pa.array(askers, mask=for_tail)
    )
    answers = model.predict(questions, k=3)
    wanted = (askers + np.where(for_tail, kinds, -kinds)) % GROUPS
    assert len(answers) == 3 * entities
    return answers, (np.asarray(answers["id"]) % GROUPS == wanted[np.asarray(answers["query"])]).mean()

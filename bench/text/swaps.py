"""Generated validation pairs for lexical inference, so that no design is chosen on Breaking NLI.

One word of a premise from SNLI's validation split is swapped, as Glockner, Shwartz and Goldberg (2018) did with
training premises. The word lists are model-labelled, and were not drawn from the knowledge graph.
"""

import random
from itertools import permutations
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

# Any two words of a group exclude each other.
_RIVALS = """red blue green yellow black white pink purple brown gray, two three four five six seven, dog cat horse cow
sheep goat, dogs cats horses cows birds, soccer tennis baseball basketball hockey golf volleyball, car bus truck train
boat bicycle, guitar violin piano flute trumpet drum, coffee tea beer wine milk juice, pizza cake soup salad sandwich,
wooden metal plastic concrete, beach forest desert mountain, lake river ocean pool, shirt jacket dress coat, hat scarf
glove, kitchen bedroom bathroom garage, church hospital library restaurant, summer winter, day night, young old, large
small, big little, tall short, long short, empty full, wet dry, happy sad, dark bright, inside outside, up down, near
far, sitting standing, open closed, smiling frowning, clean dirty, hot cold, pushing pulling, buying selling, man
woman, boy girl, top bottom, before after, first last, asleep awake"""
# The first word of a group implies the others.
_IMPLIED = """large big huge, big large, small little tiny, little small, child kid youngster, kid child, children kids,
street road, road street, picture photo photograph, photo picture, couch sofa, bike bicycle, bicycle bike, rock stone,
shop store, store shop, ocean sea, sea ocean, happy glad joyful, smiling grinning, talking speaking, jumping leaping,
throwing tossing, elderly old aged, woman lady, man guy gentleman, car automobile vehicle, dog animal canine, guitar
instrument, soccer sport, baby infant, pants trousers, forest woods, trail path, middle center, beautiful pretty, dirty
filthy, wet damp, near close, beside alongside, crowd group, boat vessel, hat cap, trash garbage, shore coast"""
_PAIRS_A_SWAP = {"contradiction": 6, "entailment": 12}


def swapped_pairs(premises: Path) -> pa.Table:
    sentences = [it.split() for it in sorted(set(pq.read_table(premises)["premise"].to_pylist()))]
    swaps = {
        "contradiction": [pair for group in _RIVALS.split(",") for pair in permutations(group.split(), 2)],
        "entailment": [(words[0], it) for words in map(str.split, _IMPLIED.split(",")) for it in words[1:]],
    }
    draw, rows = random.Random(0), []
    for label, pairs in swaps.items():
        for old, new in pairs:
            fitting = [words for words in sentences if words.count(old) == 1 and new not in words]
            for words in draw.sample(fitting, min(len(fitting), _PAIRS_A_SWAP[label])):
                changed = " ".join(new if word == old else word for word in words)
                rows.append({"premise": " ".join(words), "hypothesis": changed, "label": label})
    return pa.Table.from_pylist(rows)

"""The layout of an IOB2 file: `number word tag ...` as in Universal NER, or else `word ... tag`."""

import re
from collections.abc import Iterable

is_tag = re.compile(r"O|[BI]-\S+").fullmatch


def cells_of(line: str) -> list[str]:
    return line.strip().split("\t") if "\t" in line.strip() else line.split()


def is_comment(line: str, numbered: bool) -> bool:
    """Of a line before a sentence's first word, which may be a hashtag."""
    if not line.startswith("#"):
        return False
    cells = cells_of(line)
    return numbered or " = " in line or not (is_tag(cells[-1]) or (len(cells) == 1 and "=" not in line))


def is_numbered(lines: Iterable[str]) -> bool:
    """Judged by a whole file, since any one line may be a word that is a number."""
    rows = [cells_of(line) for line in lines if not line.startswith("#")]
    numbered = sum(it[0].isdecimal() and (len(it) > 2 or (len(it) == 2 and not is_tag(it[1]))) for it in rows)
    return 2 * numbered > len(rows)

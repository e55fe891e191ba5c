"""`where` conditions: SQL expressions over a table's columns, which can read no file and run no code."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import SageError, suggest
from sage.core.threads import thread_count

_ALLOWED = {
    "COLUMN_REF",
    "CONSTANT",
    "COMPARISON",
    "CONJUNCTION",
    "OPERATOR",
    "BETWEEN",
    "CASE",
    "CAST",
    "TYPE",
}
_FUNCTIONS = {
    *("+", "-", "*", "/", "//", "%", "||", "~~", "!~~", "~~*", "!~~*", "abs", "round", "floor", "ceil"),
    *("lower", "upper", "trim", "length", "len", "contains", "starts_with", "ends_with", "prefix", "suffix"),
    *("left", "right", "substr", "substring", "split_part", "string_split", "regexp_matches", "regexp_full_match"),
    *("list_value", "list_contains", "list_has_any", "list_has_all", "isnan", "isfinite", "least", "greatest"),
    *("year", "month", "day", "hour", "dayofweek", "date_part", "date_trunc", "epoch", "to_timestamp"),
}
_NUMBER = r"^[-+]?\d+(\.\d+)?$"
_LOCAL_DATE = r"^\d\d?[-/.]\d\d?[-/.]\d\d"


def connect(files: bool = False) -> Any:
    import duckdb

    settings = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    database = duckdb.connect(config={**settings, "enable_external_access": files, "threads": thread_count()})
    database.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return database


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


class Condition:
    def __init__(self, text: str, error: type[SageError]) -> None:
        self.text, self._error = text, error
        self._database = connect()
        select = self._parse(f"select {text}")
        if select is None or len(select["select_list"]) != 1:
            raise self._fail("not one SQL condition. Write it like: year >= 2010 AND genre = 'Drama'")
        nodes = list(_nodes(select.pop("select_list")))
        plain = self._parse("select 1") or {}
        if any(value != plain.get(key) for key, value in select.items() if not key.startswith("query_loc")):
            raise self._fail("give only the condition, with no other SQL clause")
        for node in nodes:
            if node["class"] == "FUNCTION" and node["function_name"] not in _FUNCTIONS:
                names = sorted(name for name in _FUNCTIONS if name[0].isalpha())
                raise self._fail(f"{node['function_name']}() is not allowed. {suggest(node['function_name'], names)}")
            if node["class"] not in {*_ALLOWED, "FUNCTION"}:
                raise self._fail(f"a {node['class'].lower()} is not allowed. Compare columns with values")
        referenced = (node["column_names"][0] for node in nodes if node["class"] == "COLUMN_REF")
        self.columns = list(dict.fromkeys(referenced))

    def _fail(self, problem: str) -> SageError:
        return self._error(f"where {self.text!r}: {problem.rstrip('.')}.")

    def _parse(self, sql: str) -> dict[str, Any] | None:
        parsed = json.loads(self._database.execute("select json_serialize_sql(?)", [sql]).fetchone()[0])
        if parsed["error"] or len(parsed["statements"]) != 1:
            return None
        node: dict[str, Any] = parsed["statements"][0]["node"]
        return node if node["type"] == "SELECT_NODE" else None

    def _texts(self, table: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
        used = {name.casefold() for name in self.columns}
        for name, values in zip(table.column_names, table.columns, strict=True):
            if name.casefold() in used and values.type in (pa.string(), pa.large_string()):
                yield name, values.drop_null()

    def _stray_text(self, table: pa.Table) -> str:
        """Names the cell that makes text of a column of numbers."""
        for name, values in self._texts(table):
            others = values.filter(pc.invert(pc.match_substring_regex(values, _NUMBER)))
            if 0 < 2 * len(others) < len(values):
                return f". {name!r} is text because it holds {others[0].as_py()!r}. Fix that, or use try_cast"
        return ""

    def holds(self, table: pa.Table) -> np.ndarray:
        """Which rows meet the condition; a null result does not."""
        import duckdb

        available = {name.casefold() for name in table.column_names}
        for name in self.columns:
            if name.casefold() not in available:
                quotes = "Put text in single quotes. " * (f'"{name}"' in self.text)
                raise self._fail(f"there is no column {name!r}. {quotes}{suggest(name, table.column_names)}")
        for name, values in self._texts(table) if re.search(r"'\d{4}-\d\d", self.text) else ():
            if len(values) and pc.all(pc.match_substring_regex(values, _LOCAL_DATE)).as_py():
                raise self._fail(f"{name!r} holds unclear dates such as {values[0].as_py()!r}. Save them as 2024-01-31")
        try:
            with self._database.cursor() as cursor:
                cursor.execute("set TimeZone = 'UTC'")
                result = cursor.from_arrow(table).project(self.text).to_arrow_table().column(0)
        except duckdb.Error as error:
            raise self._fail(str(error).splitlines()[0].rstrip(".") + self._stray_text(table)) from None
        if not pa.types.is_boolean(result.type):
            raise self._fail(f"it gives {result.type} values, not true or false. Add a comparison")
        return np.asarray(result.fill_null(False))

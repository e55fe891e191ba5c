"""Numbers, times and vectors from columns as people save them. Ambiguity is an error, never a guess."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import DataError
from sage.tables.expressions import connect
from sage.tables.sources import Rows, is_list, is_text

_MISSING = pa.array(["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N"])
_EXPONENT = r"([eE][-+]?\d+)?"
# Each spelling: what it matches, its thousands separator and its decimal mark.
_NUMBER_SPELLINGS = {
    "1234.5": (rf"(?i)^[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}|nan|inf|infinity)$", "", "."),
    "1,234.5": (r"^[-+]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?$", ",", "."),
    "1.234,5": (rf"^[-+]?([1-9]\d{{0,2}}(\.\d{{3}})+|\d+)(,\d+)?{_EXPONENT}$", ".", ","),
}
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%z"]
_NAMED_DAYS = [
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%d.%m.%y",
    "%d.%m.%Y",
]
_ISO_DAY = r"\d{4}[-/]\d\d[-/]\d\d"
_LOCAL_DAY = r"(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?, )\d{4}"
_DATE_SPELLINGS = {
    "%d/%m/%Y": ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y", *_NAMED_DAYS],
    "%m/%d/%Y": ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y", *_NAMED_DAYS],
}


def _text(rows: Rows, column: str) -> pa.Array:
    text = pc.utf8_trim_whitespace(rows.column(column).cast(pa.string()))
    return pc.if_else(pc.is_in(text, _MISSING), None, text)


def trimmed(rows: Rows, column: str) -> pa.Array:
    values = rows.column(column)
    return pc.utf8_trim_whitespace(values) if column in rows.untyped else values


def _mostly_numbers(rows: Rows, column: str) -> bool:
    some = pc.match_substring_regex(
        rows.column(column).drop_null()[:1000], r"^\s*[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?\s*$"
    )
    return bool(2 * some.true_count > len(some))


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py())


class Values:
    """Reads one source's columns, and holds each column to the spelling of its earlier batches."""

    def __init__(self) -> None:
        self._number_spellings: dict[str, list[str]] = {}
        self._date_spellings: dict[str, list[str]] = {}

    def numbers(self, rows: Rows, column: str) -> np.ndarray:
        """float64, with NaN for missing values."""
        values = rows.column(column)
        if is_text(values.type):
            values = self._spelled_numbers(rows, column)
        try:
            return np.asarray(values.cast(pa.float64(), safe=False).fill_null(np.nan))
        except pa.ArrowException:
            raise rows.error(column, values.is_valid(), "{} is not a number. Name another column.") from None

    def _spelled_numbers(self, rows: Rows, column: str) -> pa.Array:
        possible = self._number_spellings.get(column, list(_NUMBER_SPELLINGS))
        if "1234.5" in possible:
            try:
                return rows.column(column).cast(pa.float64())
            except pa.ArrowInvalid:
                pass
        text = _text(rows, column)
        readings = {}
        for name in possible:
            pattern, thousands, mark = _NUMBER_SPELLINGS[name]
            if _all_match(text, pattern):
                plain = pc.replace_substring(text, thousands, "") if thousands else text
                readings[name] = pc.replace_substring(plain, mark, ".").cast(pa.float64())
                if name == "1234.5":
                    return readings[name]
        if not readings:
            odd = [pc.invert(pc.match_substring_regex(text, _NUMBER_SPELLINGS[name][0])) for name in possible]
            bad = min((np.asarray(mask.fill_null(False)) for mask in odd), key=np.sum)
            raise rows.error(column, bad, "{} is not a number like the others. Fix the row, or leave the column out.")
        first, *others = readings.values()
        for other in others:
            if (differs := np.asarray(pc.not_equal(first, other).fill_null(False))).any():
                problem = "the comma in {} could mark decimals or thousands. Save numbers like 1234.5."
                raise rows.error(column, differs, problem)
        self._number_spellings[column] = list(readings)
        return first

    def times(self, rows: Rows, column: str, spelling: str | None = None) -> np.ndarray:
        """Numbers as they are, and dates as Unix seconds (UTC unless they name a zone). NaN if missing."""
        values = rows.column(column)
        if spelling or (is_text(values.type) and not _mostly_numbers(rows, column)):
            values = self._dates(rows, column, spelling) if not pa.types.is_temporal(values.type) else values
        if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
            return self.numbers(rows, column)
        microseconds = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False)
        return np.asarray(microseconds.cast(pa.int64()).cast(pa.float64(), safe=False).fill_null(np.nan)) / 1e6

    def _dates(self, rows: Rows, column: str, spelling: str | None = None) -> pa.Array:
        import duckdb

        text = _text(rows, column).dictionary_encode()
        possible = [spelling] if spelling else self._date_spellings.get(column, list(_DATE_SPELLINGS))
        readings = {}
        with connect() as database:
            database.register("spelled", pa.table({"text": text.dictionary}))
            for name in possible:
                formats = [name] if spelling else [day + at for day in _DATE_SPELLINGS[name] for at in _CLOCKS]
                parse = "try_strptime(text, ?)::timestamptz"
                if not spelling:
                    parse = rf"if(regexp_matches(text, '^\d{{4}}\D'), try_cast(text as timestamptz), {parse})"
                # %Y would read the 24 of 15-01-24 as the year 24.
                query = f"select if(year(day) > 99, day, null) from (select {parse} as day from spelled)"
                try:
                    parsed = database.sql(query, params=[formats]).to_arrow_table()
                except duckdb.Error as error:
                    raise DataError(f"time_format {name!r}: {error}. Write it like '%d/%m/%Y %H:%M'.") from None
                readings[name] = parsed.column(0).combine_chunks().take(text.indices)
        whole = {name: dates for name, dates in readings.items() if dates.null_count == text.null_count}
        if not whole:
            best = min(readings.values(), key=lambda dates: dates.null_count)
            problem = "{} is not a date like the others. Fix the row, or set time_format, such as '%d/%m/%Y'."
            raise rows.error(column, pc.and_(best.is_null(), text.is_valid()), problem)
        first, *others = whole.values()
        for other in others:
            if not first.equals(other):
                problem = "{} could be day first or month first. Set time_format, such as '%d/%m/%Y'."
                raise rows.error(column, pc.not_equal(first, other).fill_null(False), problem)
        self._date_spellings[column] = list(whole)
        return first

    def typed(self, rows: Rows, column: str, time_format: str | None = None) -> pa.Array:
        """A column in the natural type of these rows; codes such as 007 stay text."""
        values = trimmed(rows, column)
        if time_format and is_text(values.type):
            return self._dates(rows, column, time_format).cast(pa.timestamp("us"))
        if column not in rows.untyped:
            return pc.if_else(pc.is_nan(values), None, values) if pa.types.is_floating(values.type) else values
        text = _text(rows, column)
        match _kind_of(text.drop_null().unique()):
            case "missing" if values.null_count == len(values):
                return pa.nulls(len(values))
            case "integer":
                return text.cast(pa.int64())
            case "number":
                return pa.array(self.numbers(rows, column), from_pandas=True)
            case "flag":
                return pc.equal(pc.utf8_lower(text), "true")
            case "date":
                with suppress(DataError):  # still good as text, and `where` will not compare that with a date
                    return self._dates(rows, column).cast(pa.timestamp("us"))
        return values

    def vectors(self, rows: Rows, column: str, width: int | None) -> pa.Array:
        """Lists of float32, all of one width; in CSV, spelled like [1, 2] or 1 2."""
        values = rows.column(column)
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.large_list(pa.float32()))
        try:
            if is_text(values.type):
                text = pc.utf8_trim(_text(rows, column), "[]() \n")
                values = pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), r"[\s,;|]+")
            if not is_list(values.type):
                raise pa.ArrowInvalid(f"it holds {values.type}")
            values = values.cast(pa.large_list(pa.float32()))
        except pa.ArrowException as error:
            raise DataError(
                f"{rows.place}: column {column!r} is not a vector ({error}). Give lists of numbers."
            ) from None
        lengths = pc.list_value_length(values)
        width = width or pc.first(lengths).as_py()
        if (uneven := np.asarray(pc.not_equal(lengths, width).fill_null(False))).any():
            raise rows.error(column, uneven, f"the vector {{}} does not have the others' {width} values. Fix it.")
        finite = np.isfinite(values.flatten().to_numpy(zero_copy_only=False))
        if not finite.all():
            bad = np.arange(len(values)) == pc.list_parent_indices(values)[int(np.argmin(finite))].as_py()
            raise rows.error(column, bad, "the vector {} holds a value that is not finite. Fix it, or make it null.")
        return values


def _kind_of(text: pa.Array) -> str:
    if not len(text):
        return "missing"
    if _all_match(text, r"^-?(0|[1-9]\d{0,17})$"):
        return "integer"
    is_code = pc.any(pc.match_substring_regex(text, r"^(0\d+|\d{19,})$")).as_py()
    if not is_code and any(_all_match(text, pattern) for pattern, _, _ in _NUMBER_SPELLINGS.values()):
        return "number"
    if _all_match(text, r"(?i)^(true|false)$"):
        return "flag"
    return "date" if _all_match(text, rf"^({_ISO_DAY}|{_LOCAL_DAY})([ T]\d\d?:\d\d.*)?$") else "text"

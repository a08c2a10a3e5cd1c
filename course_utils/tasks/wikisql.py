"""The task `wikisql`: write a query that answers a person's question about a Wikipedia table.

The data is WikiSQL (Zhong et al., 2017). The check runs the reply's query and looks only at its
result. The data's own query gives that result, and is otherwise used only as a demonstration.
"""

import json
import math
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from course_utils.reading.downloads import on_github, public_file
from course_utils.reading.records import Row
from course_utils.reading.sources import require_split
from course_utils.rewards.queries import query_in
from course_utils.tasks.task import BuiltIn, Task

_ARCHIVE = on_github(
    "salesforce/WikiSQL",
    "7857cfd8aefcc9823245c370f9e39ecd55745ea6",
    "data.tar.bz2",
    "blob:941de4cb2ad5fa7aeb2e37d314468636ce070af7",
)
_FILE_OF_SPLIT = {"train": "train", "validation": "dev", "test": "test"}
_AGGREGATES = ("{}", "MAX({})", "MIN({})", "COUNT({})", "SUM({})", "AVG({})")
_OPERATORS = ("=", ">", "<")
_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d*)(\.\d+)?")
_SYSTEM = "You translate questions into SQLite. Reply with one SELECT query, and nothing else."
_PROMPT = (
    "Table t has these columns, each with an example:\n{columns}\n\nQuestion: {question}\nSQL:"
)
_LONGEST_EXAMPLE = 30  # characters of a cell in the prompt
_SECONDS = 1.0
_MOST_CHARACTERS = 10_000  # in one value, which bounds the work of any one of SQLite's functions
_MOST_ROWS = 10_000

Result = list[tuple[Any, ...]]


def _as_number(cell: Any) -> Any:
    """The number in a cell such as "1,234", or else the cell as it is."""
    if isinstance(cell, str) and _NUMBER.fullmatch(cell.strip()):
        with suppress(ValueError):
            cell = float(cell.replace(",", ""))
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return int(cell) if is_whole else cell


def _plain(text: str) -> str:
    """Text without its case, accents, spaces and punctuation, but for the sign of a number."""
    letters = re.sub(r"[\W_]", "", normalize("NFKD", text).casefold())
    is_negative = re.fullmatch(r"\s*[-–−]\s*[\d.,]+\s*", text)
    return f"-{letters}" if is_negative else letters or text.strip()


def _compare_plainly(one: str, other: str) -> int:
    one, other = _plain(one), _plain(other)
    return (one > other) - (one < other)


@cache
def _is_keyword(name: str) -> bool:
    """Whether SQLite would take this bare name for something other than a column."""
    with closing(sqlite3.connect(":memory:")) as connection, suppress(sqlite3.Error):
        query = f'SELECT {name} FROM (SELECT 7 AS "{name}") WHERE {name} = 7'
        return connection.execute(query).fetchall() != [(7,)]
    return True


def _column_names(header: list[str]) -> list[str]:
    """A different plain identifier for each heading, so that a query needs no quotes."""
    names: list[str] = []
    for heading in header:
        ascii_only = normalize("NFKD", heading).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall(r"[a-z0-9]+", ascii_only.lower())) or "col"
        if stem[0].isdigit() or _is_keyword(stem):
            stem = f"col_{stem}"
        numbered = (f"{stem}_{number}" for number in range(2, len(header) + 2))
        names.append(next(name for name in (stem, *numbered) if name not in names))
    return names


@dataclass(frozen=True)
class WikiTable:
    """One of WikiSQL's tables, which a query knows as `t`."""

    columns: list[str]
    is_numeric: list[bool]
    rows: list[list[Any]]

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "WikiTable":
        is_numeric = [kind == "real" for kind in record["types"]]
        rows = [
            [
                _as_number(cell) if numeric else str(cell)
                for cell, numeric in zip(row, is_numeric, strict=True)
            ]
            for row in record["rows"]
        ]
        return cls(_column_names(record["header"]), is_numeric, rows)

    def blanked(self) -> "WikiTable":
        return WikiTable(
            self.columns, self.is_numeric, [[None] * len(self.columns)] * len(self.rows)
        )

    def described(self) -> str:
        """The columns, each with its first cell as an example."""
        examples = self.rows[0] if self.rows else [""] * len(self.columns)
        pairs = zip(self.columns, examples, strict=True)
        return "\n".join(f"{name}: {str(cell)[:_LONGEST_EXAMPLE]}" for name, cell in pairs)

    def opened(self) -> sqlite3.Connection:
        """A database in memory, in which text is compared plainly, and which can only be read."""
        connection = sqlite3.connect(":memory:")
        connection.create_collation("PLAIN", _compare_plainly)
        kinds = ["NUMERIC" if numeric else "TEXT" for numeric in self.is_numeric]
        columns = [f"{n} {kind} COLLATE PLAIN" for n, kind in zip(self.columns, kinds, strict=True)]
        connection.execute(f"CREATE TABLE t ({', '.join(columns)})")
        connection.executemany(f"INSERT INTO t VALUES ({','.join('?' * len(columns))})", self.rows)
        reading = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
        connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY
        )
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_CHARACTERS)
        return connection

    def result(self, query: str) -> Result | None:
        """The rows that a query gives, or None if it fails or takes too long."""
        with closing(self.opened()) as connection, suppress(sqlite3.Error, ValueError):
            deadline = time.monotonic() + _SECONDS
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 100)
            return connection.execute(query).fetchmany(_MOST_ROWS)
        return None


def _literal(value: Any, is_numeric: bool) -> str:
    if is_numeric and not isinstance(number := _as_number(value), str):
        return str(number)
    return "'" + str(value).replace("'", "''") + "'"


def _reference_query(parts: dict[str, Any], table: WikiTable) -> str:
    query = f"SELECT {_AGGREGATES[parts['agg']].format(table.columns[parts['sel']])} FROM t"
    conditions = []
    for column, operator, value in parts["conds"]:
        literal = _literal(value, table.is_numeric[column])
        conditions.append(f"{table.columns[column]} {_OPERATORS[operator]} {literal}")
    return f"{query} WHERE {' AND '.join(conditions)}" if conditions else query


def comparable(result: Result) -> Counter[tuple[Any, ...]]:
    """A result's rows in any order, with 3, 3.0 and "3" alike."""

    def value(cell: Any) -> Any:
        if isinstance(cell := _as_number(cell), str):
            return _plain(cell)
        return float(f"{cell:.9g}") if isinstance(cell, float) and math.isfinite(cell) else cell

    return Counter(tuple(map(value, row)) for row in result)


def _records(name: str) -> Iterator[dict[str, Any]]:
    with public_file(f"wikisql/{name}", _ARCHIVE, f"data/{name}").open(encoding="utf-8") as lines:
        yield from (json.loads(line) for line in lines if line.strip())


def rows_from(questions: Any, tables: Any) -> list[Row]:
    """Rows from records in WikiSQL's own form. A question whose query finds nothing is left out."""
    by_id = {record["id"]: WikiTable.from_record(record) for record in tables}
    rows = []
    for record in questions:
        table = by_id[record["table_id"]]
        query = _reference_query(record["sql"], table)
        result = table.result(query)
        is_count_of_none = result == [(0,)] and query.startswith("SELECT COUNT(")
        if result and result != [(None,)] and not is_count_of_none:
            rows.append(
                {
                    "question": record["question"],
                    "columns": table.described(),
                    "table": vars(table),
                    "table_id": record["table_id"],
                    "result": result,
                    "sql": query,
                }
            )
    return rows


@cache
def _rows_of_files(name: str, _: Path) -> list[Row]:
    return rows_from(_records(f"{name}.jsonl"), _records(f"{name}.tables.jsonl"))


def _rows(split: str) -> list[Row]:
    require_split("wikisql", split)
    name = _FILE_OF_SPLIT[split]
    return _rows_of_files(
        name, public_file(f"wikisql/{name}.jsonl", _ARCHIVE, f"data/{name}.jsonl")
    )


def gives_the_result(text: str, row: Row) -> bool:
    """Whether the reply's query gives the row's result, and gets it from the table's cells."""
    table, query = WikiTable(**row["table"]), query_in(text)
    result = table.result(query)
    if result is None or comparable(result) != comparable(row["result"]):
        return False
    # Nearly every count here is 1, which `SELECT 1` would give from any table.
    return table.blanked().result(query) != result


def _audit_rows() -> list[Row]:
    table: dict[str, Any] = {"id": "rivers", "header": ["River", "Country", "Length"]}
    table |= {"types": ["text", "text", "real"]}
    rivers = [["Loire", "France", 1006], ["Tagus", "Spain", 1007], ["Ebro", "Spain", 930]]
    queries = {
        "Where is the Ebro?": {"sel": 1, "agg": 0, "conds": [[0, 0, "Ebro"]]},
        "How many rivers are in France?": {"sel": 0, "agg": 3, "conds": [[1, 0, "France"]]},
    }
    questions = [{"question": q, "sql": sql, "table_id": "rivers"} for q, sql in queries.items()]
    return rows_from(questions, [{**table, "rows": rivers}])


BUILT_IN = BuiltIn(
    Task(
        _rows,
        system_prompt=_SYSTEM,
        prompt=_PROMPT,
        check=gives_the_result,
        demonstrate=lambda row: row.get("sql"),
        max_new_tokens=64,
        group_column="table_id",
    ),
    prompt_tokens=150,
    audit_rows=_audit_rows(),
)

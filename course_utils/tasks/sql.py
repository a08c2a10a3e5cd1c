"""The task `sql`: turn a question into a query, which is checked by running it.

The database is generated, and the questions are composed from the wordings in sql.toml.
"""

import random
import sqlite3
import tomllib
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from course_utils._files import cache_folder, digest, whole_file
from course_utils.errors import require_one_of
from course_utils.reading.records import Row
from course_utils.rewards.queries import make_sql_check, run_query
from course_utils.tasks.task import BuiltIn, Task

_SIZES = {"train": 2000, "validation": 200, "test": 200}
_SCHEMA = "books(title, author, genre, year, price, pages)"
_RANGES = {"year": (1950, 2020), "price": (5, 60), "pages": (80, 900)}


@cache
def _parts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def _books() -> list[tuple[Any, ...]]:
    rng, values = random.Random("books"), _parts()["values"]
    titles = [f"The {one} {other}" for one in values["adjectives"] for other in values["nouns"]]
    return [
        (
            title,
            *(rng.choice(values[column]) for column in ("author", "genre")),
            *(rng.randint(*_RANGES[column]) for column in ("year", "price", "pages")),
        )
        for title in titles
    ]


@cache
def _database_in(folder: Path) -> Path:
    path = folder / f"books-{digest(books := _books())}.sqlite"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with whole_file(path) as draft, closing(sqlite3.connect(draft)) as connection, connection:
            connection.execute(f"CREATE TABLE {_SCHEMA}")
            connection.executemany("INSERT INTO books VALUES (?, ?, ?, ?, ?, ?)", books)
    return path


def database() -> Path:
    return _database_in(cache_folder())


def _condition(kind: dict[str, Any], split: str, rng: random.Random) -> tuple[str, str]:
    column = kind["sql"].split()[0]
    is_number = column in _RANGES
    value = rng.randint(*_RANGES[column]) if is_number else rng.choice(_parts()["values"][column])
    return rng.choice(kind[split]).format(value), kind["sql"].format(value)


@cache
def _rows(split: str) -> list[Row]:
    """A row's `level` is its number of conditions."""
    require_one_of("split", split, _SIZES)
    rng, rows = random.Random(f"sql {split}"), dict[str, Row]()
    while len(rows) < _SIZES[split]:
        asked, kinds = rng.choice(_parts()["asked"]), rng.sample(_parts()["conditions"], 2)
        kinds = kinds[: 1 + len(rows) % 2]
        words, tests = zip(*(_condition(kind, split, rng) for kind in kinds), strict=True)
        question = rng.choice(asked[split]).format(f"books {' and '.join(words)}")
        where = " AND ".join(tests)
        # With few books, or with nearly all, a wrong query would often give the right rows.
        ((count,),) = run_query(database(), f"SELECT COUNT(*) FROM books WHERE {where}")
        if 3 <= count <= 150 and len({test.split()[0] for test in tests}) == len(tests):
            query = f"SELECT {asked['sql']} FROM books WHERE {where}"
            rows[question] = {"question": question, "sql": query, "level": len(tests)}
    return list(rows.values())


def gives_the_same_rows(text: str, row: Row) -> bool:
    return make_sql_check(database())(text, row)


BUILT_IN = BuiltIn(
    Task(
        _rows,
        system_prompt=f"Answer with one SQLite query, and nothing else. The table is {_SCHEMA}.",
        check=gives_the_same_rows,
        demonstrate=lambda row: row.get("sql"),
        max_new_tokens=48,
    ),
    prompt_tokens=70,
    is_generated=True,
)

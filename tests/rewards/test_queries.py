"""What the SQL check pays for: the query in a reply, tied rows, constants and odd databases."""

import sqlite3
import time
from contextlib import closing

import pytest

from course_utils.rewards import make_sql_check, run_query

NAMES = "SELECT name FROM t"


@pytest.fixture
def check():
    with closing(sqlite3.connect("d.sqlite")) as connection:
        connection.executescript("""
            CREATE TABLE t(name, age);
            INSERT INTO t VALUES ('Ann', 30), ('Bob', 30), ('Di', 41), ('Ed', 41), ('Flo', 9);
            CREATE TABLE odd(text);
            INSERT INTO odd VALUES (CAST(x'4bf66c6e' AS TEXT)), (hex(zeroblob(200000)));
            CREATE VIRTUAL TABLE notes USING fts5(body);
            INSERT INTO notes VALUES ('red fox');
        """)
    same_rows = make_sql_check("d.sqlite", seconds=1)
    return lambda reply, reference: same_rows(reply, {"sql": reference})


@pytest.mark.parametrize(
    "form",
    [
        *("`{}`", "```sql {}```", "```{}```", "```sql\n{}", "~~~sql\n{}\n~~~", "<sql>{}</sql>"),
        "```sql\n{}\n```\nResult:\n```\nAnn\n```",
        "```sql\nCREATE TABLE t(name)\n```\n```sql\n-- All of them\n{};\n```",
        "```sql\nSELECT age FROM t\n```\nOr rather:\n```SQL\r\n{}\r\n```",
        "Use `{}`, where `SELECT name` picks the column.",
        "Here is the query: {};\nThis lists them.",
        "With pleasure.\n\n{}\n\nIt's short.",
    ],
)
def test_the_query_is_found(check, form):
    assert check(form.format(NAMES), NAMES)


@pytest.mark.parametrize(
    ("given", "wanted", "is_right"),
    [
        ("ORDER BY age, name DESC", "ORDER BY age", True),
        ("ORDER BY age, name DESC", "ORDER BY age; -- youngest first", True),
        ("ORDER BY age, name DESC", "ORDER BY age, name", False),
        ("ORDER BY name", "ORDER BY age", False),
        ("ORDER BY age DESC, name DESC LIMIT 1", "ORDER BY age DESC LIMIT 1", True),
        ("ORDER BY age LIMIT 1", "ORDER BY age DESC LIMIT 1", False),
        ("ORDER BY age, name DESC LIMIT 2, 2", "ORDER BY age LIMIT 2 OFFSET 2", True),
        ("ORDER BY age LIMIT 2", "ORDER BY age LIMIT 2 OFFSET 2", False),
        ("ORDER BY 1 DESC", "/* no order by */", True),
        ("ORDER BY 1 DESC", 'AS "order by"', True),
    ],
)
def test_order_counts_as_far_as_the_reference_fixes_it(check, given, wanted, is_right):
    assert check(f"{NAMES} {given}", f"{NAMES} {wanted}") is is_right


@pytest.mark.parametrize(
    ("given", "wanted", "is_right"),
    [
        ("SELECT 1, 2, 3 WHERE 0", f"{NAMES} WHERE age > 99", False),
        (f"{NAMES} WHERE 0", f"{NAMES} WHERE age > 99", False),
        ("SELECT name, age FROM t WHERE age > 99", f"{NAMES} WHERE age > 99", False),
        (f"{NAMES} WHERE age >= 100", f"{NAMES} WHERE age > 99", True),
        ("SELECT NULL", "SELECT MAX(age) FROM t WHERE name = 'Zed'", False),
        ("SELECT 0", "SELECT COUNT(*) FROM t WHERE name = 'Zed'", False),
        ("SELECT 1 FROM t LIMIT 1", "SELECT COUNT(*) FROM t WHERE name = 'Di'", False),
        ("SELECT 5", "SELECT COUNT(*) FROM t", False),
        ("SELECT COUNT(*) FROM t", "SELECT COUNT(name) FROM t", True),
        ("SELECT COUNT(*) FROM t WHERE age < 0", "SELECT COUNT(name) FROM t WHERE age < 0", True),
        ("SELECT 3", "SELECT 1 + 2", True),
    ],
)
def test_a_constant_is_not_paid(check, given, wanted, is_right):
    assert check(given, wanted) is is_right


@pytest.mark.parametrize(
    "query",
    [
        "SELECT text FROM odd",  # Latin-1, and a cell of 400 kB
        "SELECT value FROM json_each('[1, 2]')",
        "SELECT body FROM notes WHERE notes MATCH 'fox'",
    ],
)
def test_any_plain_query_can_run(check, query):
    assert run_query("d.sqlite", query) and check(query, query)


def test_one_slow_call_of_a_function_is_stopped(check):
    started = time.monotonic()
    assert not check("SELECT " + " || ".join(["printf('%.*c', 2000000000, 'x')"] * 9), "SELECT 1")
    assert time.monotonic() - started < 10 and check(NAMES, NAMES)

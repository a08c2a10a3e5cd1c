"""The task `wikisql`, on rows of our own that have the real archive's oddities, and on its data."""

import json
from pathlib import Path

import pytest

from course_utils.evaluation import evaluate
from course_utils.tasks import load_task
from course_utils.tasks.wikisql import gives_the_result, rows_from
from course_utils.training import train

TABLE = {
    "id": "1-1",
    "header": ["Player", "From", "2010", "", "Player", "Crowd (avg.)", "To par"],
    "types": ["text", "text", "text", "text", "text", "real", "text"],
    "rows": [
        ["Zoë O'Neil", "Leeds, UK", "3 - 2", "a", 7, "1,234", "-3"],
        ["Al Ito", "Kobe", "1 - 0", "b", 8, 90.5, "+3"],
        ["Bo Ito", "Kobe", "0 - 0", "c", 9, "n/a", "E"],
    ],
}


def question(selected, conditions, aggregate=0):
    sql = {"sel": selected, "conds": conditions, "agg": aggregate}
    return {"table_id": "1-1", "question": f"Ask for {selected} {conditions}", "sql": sql}


def row_for(*parts):
    (row,) = rows_from([question(*parts)], [TABLE])
    return row


def test_every_heading_becomes_a_name_that_needs_no_quotes():
    names = ["player", "col_from", "col_2010", "col", "player_2", "crowd_avg", "to_par"]
    row = row_for(0, [])
    assert [line.partition(":")[0] for line in row["columns"].splitlines()] == names


@pytest.mark.parametrize(
    ("parts", "reply", "is_right"),
    [
        ((1, [[0, 0, "zoë o'neil"]]), "SELECT col_from FROM t WHERE player = 'ZOE ONEIL'", True),
        ((0, [[2, 0, "3 - 2"]]), "```sql\nSELECT player FROM t WHERE col_2010='3-2';\n```", True),
        ((0, [[5, 0, "1,234"]]), "SELECT player FROM t WHERE crowd_avg = 1234", True),
        ((0, [[5, 2, 100]]), "SELECT player FROM t WHERE crowd_avg < '100'", True),
        ((0, [[4, 0, 8]]), "SELECT player FROM t WHERE player_2 = 8", True),
        ((0, [[6, 0, "-3"]]), "SELECT player FROM t WHERE to_par = '- 3'", True),
        ((0, [[6, 0, "-3"]]), "SELECT player FROM t WHERE to_par = '+3'", False),
        ((0, [[1, 0, "kobe"]]), "SELECT player FROM t WHERE col > 'a' ORDER BY 1 DESC", True),
        ((0, [[1, 0, "kobe"]]), "SELECT player FROM t WHERE col = 'b'", False),
        ((0, [[3, 0, "a"]]), "SELECT * FROM t WHERE col = 'a'", False),
        ((0, [[3, 0, "a"]], 3), "SELECT COUNT(*) FROM t WHERE col = 'a'", True),
        ((0, [[3, 0, "a"]], 3), "SELECT 1", False),
        ((0, [[3, 0, "a"]], 3), "SELECT 1 FROM t LIMIT 1", False),
        ((0, [[3, 0, "b"]]), "SELECT 'Al Ito'", False),
        ((0, []), "", False),
        ((0, []), "DROP TABLE t", False),
        ((0, []), "ATTACH 'written.db' AS other", False),
        (
            (0, []),
            "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT * FROM n",
            False,
        ),
        ((0, []), "SELECT zeroblob(1e9), '\ud800'", False),
    ],
)
def test_a_reply_is_judged_by_what_its_query_finds(parts, reply, is_right):
    assert gives_the_result(reply, row_for(*parts)) is is_right
    assert not list(Path().iterdir())


def test_the_check_never_reads_the_datas_own_query():
    row = row_for(0, [[3, 0, "a"]])
    query = row.pop("sql")
    assert gives_the_result(query, row)


def test_a_question_whose_query_finds_nothing_is_left_out():
    assert not rows_from([question(5, [[0, 0, "nobody"]], kind) for kind in range(6)], [TABLE])


def test_it_trains_and_is_scored_by_table_from_a_copy_of_the_files(monkeypatch, prompts_read):
    Path("data/wikisql").mkdir(parents=True)
    lines = "".join(json.dumps(question(n, [[3, 0, "a"]])) + "\n" for n in range(4))
    for name in ("train", "test"):
        Path(f"data/wikisql/{name}.jsonl").write_text(lines)
        Path(f"data/wikisql/{name}.tables.jsonl").write_text(json.dumps(TABLE))
    monkeypatch.setenv("GRPO_COURSE_DATA", str(Path("data").absolute()))
    run = train("wikisql", model_name="tiny", batch_size=2, max_steps=1, max_new_tokens=4)
    assert "crowd_avg: 1234" in prompts_read[0] and "FROM t" not in prompts_read[0]
    assert {
        a.group for a in evaluate(run.folder, max_new_tokens=4, include_trained=True).model.answers
    } == {"1-1"}


def test_the_datas_own_queries_pass_and_no_table_is_in_two_splits(public_rows):
    validation, test = (public_rows("wikisql", split) for split in ("validation", "test"))
    assert not {row["table_id"] for row in validation} & {row["table_id"] for row in test}
    check = load_task("wikisql").check
    assert all(check(row["sql"], row) for row in validation)
    assert not any(check("SELECT 1", row) for row in validation)

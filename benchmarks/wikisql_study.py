"""The recorded WikiSQL study: the search for a recipe, and the test. It writes into the package.

    python benchmarks/wikisql_study.py search "first guess" "higher rate"
    python benchmarks/wikisql_study.py search "no training" "2 examples" "8 examples"
    python benchmarks/wikisql_study.py validate plain-trl wikisql-adapter
    python benchmarks/wikisql_study.py test published ibm-granite/granite-4.0-350m
    python benchmarks/wikisql_study.py test few-shot ibm-granite/granite-4.0-350m --shots 2
    python benchmarks/wikisql_study.py test seed-0 runs/wikisql

A record holds row numbers, replies and marks, and no questions.
"""

import argparse
import random
import re
from dataclasses import replace
from statistics import fmean
from typing import Any

from wikisql_methods import Clock, Log, Row, grpo

from course_utils._files import write_json_lines
from course_utils.evaluation import Scores, answer_rows, with_examples
from course_utils.evaluation.few_shot import worked_examples
from course_utils.lessons.records import study_file
from course_utils.models import quiet_libraries
from course_utils.models.loader import load_for_inference, load_tokenizer
from course_utils.models.sources import find_model
from course_utils.profiles import load_profile
from course_utils.profiles.hardware import resolve_device
from course_utils.rewards.queries import query_in
from course_utils.tasks import load_task
from course_utils.tasks.wikisql import WikiTable, comparable

TASK, DEVICE = load_task("wikisql"), resolve_device("auto")
QUOTED = ("published", "seed-0")  # only their records keep the replies, to save room
MINUTES, TABLES, TOKENS = 8, 110, 128
FIRST_GUESS = {"batch_size": 16, "temperature": 1.25, "learning_rate": 5e-5}
HIGHER_RATE = FIRST_GUESS | {"learning_rate": 1.5e-4}
ATTEMPTS: dict[str, dict[str, Any]] = {
    "first guess": FIRST_GUESS,
    "hotter": FIRST_GUESS | {"temperature": 1.7, "top_k": 5},
    "groups of 32": FIRST_GUESS | {"batch_size": 8, "num_generations": 32, "temperature": 1.0},
    "higher rate": HIGHER_RATE,
    "dynamic sampling": HIGHER_RATE | {"batch_size": 8, "dynamic_sampling": 2},
    "entropy bonus": HIGHER_RATE | {"micro_batch_size": 16, "grpo": {"entropy_coef": 0.02}},
    "smaller steps": {"batch_size": 8, "temperature": 1.0, "learning_rate": 1e-4},
}
UNTRAINED = {"no training": 0, "2 examples": 2, "8 examples": 8}


def of_some_tables(rows: list[Row], count: int) -> list[int]:
    """Return the numbers of the rows that ask about a seeded sample of whole tables."""
    tables = sorted({row["table_id"] for row in rows})
    random.Random(0).shuffle(tables)
    return [number for number, row in enumerate(rows) if row["table_id"] in tables[:count]]


def search_rows() -> list[Row]:
    rows = TASK.load("validation")
    return [rows[number] for number in of_some_tables(rows, TABLES)]


def digits(marks: list[bool]) -> str:
    return "".join(str(int(each)) for each in marks)


def marked(model: Any, tokenizer: Any, rows: list[Row], shots: int = 0) -> Scores:
    asked = with_examples(rows, worked_examples(TASK, shots, rows)) if shots else rows
    size = 64 if shots else 160 if DEVICE == "cpu" else 512  # a long prompt takes more memory
    return answer_rows(model, tokenizer, asked, max_new_tokens=TOKENS, batch_size=size, task=TASK)


def record_attempt(name: str, correct: list[bool], log: Log) -> None:
    line = {
        "name": name,
        "settings": ATTEMPTS.get(name, {}),
        "minutes": round(log[-1]["minutes"], 1) if log else 0,
        "steps": len(log),
        "tied": round(fmean(e["frac_reward_zero_std"] for e in log), 2) if log else None,
        "marks": digits(correct),
    }
    write_json_lines(study_file("wikisql-search", name.replace(" ", "-")), [line])
    print(f"{name}: {fmean(correct):.1%} after {len(log)} steps", flush=True)


def search(name: str) -> None:
    profile = load_profile("wikisql", device="cpu", warmup_steps=0, **ATTEMPTS.get(name, {}))
    source, trained, log = find_model(profile.model_name), [], []
    if name in ATTEMPTS:
        log = grpo(profile, Clock(MINUTES, trained.append))
    model = trained[-1] if trained else load_for_inference(source, "fp32", "cpu")[0]
    scores = marked(model, load_tokenizer(source), search_rows(), UNTRAINED.get(name, 0))
    record_attempt(name, scores.correct, log)


def validate(name: str, model_name: str) -> None:
    """Mark a model that was trained elsewhere, on the search's questions."""
    scores = marked(*load_for_inference(find_model(model_name), "fp32", DEVICE), search_rows())
    write_json_lines(study_file("wikisql-search", name), [{"marks": digits(scores.correct)}])
    print(f"{name}: {scores.accuracy:.1%}", flush=True)


def is_lucky(query: str, row: Row) -> bool:
    """Whether a paid query parts from the reference query once each column has been shuffled."""
    table, rng = WikiTable(**row["table"]), random.Random(0)
    for _ in range(20):
        columns = [rng.sample(cells, len(cells)) for cells in zip(*table.rows, strict=True)]
        shuffled = replace(table, rows=[list(cells) for cells in zip(*columns, strict=True)])
        ours, theirs = (comparable(shuffled.result(each) or []) for each in (query, row["sql"]))
        if ours != theirs:
            return True
    return False


def reads_other_rows(query: str, row: Row) -> bool:
    """Whether a query's conditions pick other rows than the reference query's do."""
    table = WikiTable(**row["table"])
    ours, theirs = (
        table.result(re.sub(r"(?is)^\s*select\b.*?\bfrom\b", "SELECT rowid FROM", each, count=1))
        for each in (query, row["sql"])
    )
    return sorted(ours or []) != sorted(theirs or [])


def _selected(query: str) -> tuple[str, str]:
    """Return a query's aggregate, if it has one, and what it selects."""
    found = re.match(r"\s*select\s+(?:(\w+)\s*\()?(.*?)\)?\s+from\b", query, re.I | re.S)
    return ((found[1] or "").upper(), found[2].strip().lower()) if found else ("", "")


def outcome(text: str, is_right: bool, row: Row) -> str:
    """Sort a reply by the first way in which it differs from the reference query."""
    query = query_in(text)
    if is_right and reads_other_rows(query, row):
        return "right, from the wrong rows"
    if is_right:
        return "right, on this table only" if is_lucky(query, row) else "right"
    if WikiTable(**row["table"]).result(query) is None:
        return "does not run"
    (aggregate, column), (due_aggregate, due_column) = _selected(query), _selected(row["sql"])
    if aggregate != due_aggregate:
        return "another aggregate"
    return "another column" if column not in (due_column, "*") else "another condition"


def test(name: str, model_name: str, shots: int) -> None:
    rows = TASK.load("test")
    scores = marked(*load_for_inference(find_model(model_name), "fp32", DEVICE), rows, shots)
    tables = list(dict.fromkeys(row["table_id"] for row in rows))
    lines = [
        {
            "row": number,
            "table": tables.index(row["table_id"]),
            "tokens": answer.tokens,
            "cut_off": answer.cut_off,
            "correct": answer.correct,
            "outcome": outcome(answer.text, answer.correct, row),
        }
        | ({"text": answer.text} if name in QUOTED else {})
        for number, (row, answer) in enumerate(zip(rows, scores.answers, strict=True))
    ]
    write_json_lines(study_file("wikisql", name), lines)
    if log := [entry for entry in find_model(model_name).training_log() if "reward" in entry]:
        kept = ("step", "reward", "entropy", "frac_reward_zero_std")
        entries = ({key: round(entry[key], 4) for key in kept} for entry in log)
        write_json_lines(study_file("wikisql", f"{name}-log"), entries)
    print(f"{name}: {scores.accuracy:.1%}, {scores.accuracy_interval}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["search", "validate", "test"])
    parser.add_argument("names", nargs="+")
    parser.add_argument("--shots", type=int, default=0)
    given = parser.parse_args()
    quiet_libraries()
    if given.job == "test":
        test(*given.names, shots=given.shots)
    elif given.job == "validate":
        validate(*given.names)
    else:
        for attempt in given.names:
            search(attempt)

"""The task `tables`: generated questions in WikiSQL's form, so that its lesson can run offline.

It has the prompt and the check of `wikisql`. Nobody wrote its questions, and it is far easier.
"""

import random
from dataclasses import replace
from typing import Any

from course_utils.reading.records import Row
from course_utils.reading.sources import SPLITS, require_split
from course_utils.tasks import wikisql

_TEAMS = ("otters", "herons", "foxes", "owls", "hares", "seals", "crows", "bears")
_TOWNS = ("alder", "brook", "cliff", "dale", "elm", "ford", "glen", "heath")
_TABLES = {"train": 100, "validation": 20, "test": 20}
_TEAM, _TOWN, _WINS = range(3)  # the columns
_PLAIN, _COUNT = 0, 3  # WikiSQL's numbers for its aggregates
_EQUALS = 0


def _table(name: str, rng: random.Random) -> dict[str, Any]:
    cells = zip(rng.sample(_TEAMS, 4), rng.sample(_TOWNS, 4), rng.sample(range(99), 4), strict=True)
    header = {"header": ["Team", "Town", "Wins"], "types": ["text", "text", "real"]}
    return {"id": name, **header, "rows": [list(each) for each in cells]}


def _questions(table: dict[str, Any], rng: random.Random) -> list[dict[str, Any]]:
    team, town, wins = rng.choice(table["rows"])
    asked = {
        f"Where are the {team} from?": (_PLAIN, _TOWN, [_TEAM, _EQUALS, team]),
        f"Which team has {wins} wins?": (_PLAIN, _TEAM, [_WINS, _EQUALS, wins]),
        f"How many teams are from {town}?": (_COUNT, _TEAM, [_TOWN, _EQUALS, town]),
    }
    return [
        {
            "question": text,
            "table_id": table["id"],
            "sql": {"agg": agg, "sel": sel, "conds": [test]},
        }
        for text, (agg, sel, test) in asked.items()
    ]


def _rows(split: str) -> list[Row]:
    require_split("tables", split)
    rng = random.Random(SPLITS.index(split))
    tables = [_table(f"{split}-{number}", rng) for number in range(_TABLES[split])]
    questions = [question for table in tables for question in _questions(table, rng)]
    return wikisql.rows_from(questions, tables)


BUILT_IN = replace(
    wikisql.BUILT_IN, task=replace(wikisql.BUILT_IN.task, rows=_rows), is_generated=True
)

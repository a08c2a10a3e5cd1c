"""The task `bookings`: messages to a restaurant, and the booking that each one asks for."""

import csv
import json
import random
import tomllib
from functools import cache
from pathlib import Path

from course_utils._files import require_writable
from course_utils.errors import CourseError, require_positive
from course_utils.reading.records import Row
from course_utils.reading.sources import require_split
from course_utils.rewards.completions import json_object
from course_utils.tasks.task import BuiltIn, Task
from course_utils.tasks.templates import template_behind

_FIELDS = ("name", "day", "people")
_NAMES = (
    *("Ava", "Ben", "Chen", "Dina", "Eli", "Farah", "Gus", "Hana", "Ivan", "Jo", "Kofi", "Lena"),
    *("Marta", "Nils", "Omar", "Priya", "Rosa", "Sam", "Tariq", "Uma", "Vera", "Will", "Yuki"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_IN_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def _booking(wording: str, rng: random.Random) -> dict[str, str | int]:
    (name, other), (day, busy) = rng.sample(_NAMES, 2), rng.sample(_DAYS, 2)
    people = rng.randint(2, 10)
    message = wording.format(
        name=name,
        other=other,
        day=rng.choice([day, day, day[:3]]),
        busy=busy,
        people=rng.choice([people, _IN_WORDS[people - 2]]),
    )
    return {"message": message[0].upper() + message[1:], "name": name, "day": day, "people": people}


@cache
def _wordings() -> list[str]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["wordings"]


def _bookings(count: int = 640, seed: int = 0) -> list[Row]:
    wordings, rng = _wordings(), random.Random(seed)
    return [
        _booking(wordings[row % len(wordings)], rng)
        | {"split": "test" if row % 4 == 3 else "train", "template": row % len(wordings)}
        for row in range(count)
    ]


def write_bookings(path: str | Path, *, count: int = 640, seed: int = 0) -> Path:
    """Write a CSV file with the columns message, name, day, people, split and template.

    The `test` rows, a quarter of all, are in wordings that no `train` row has.
    """
    require_positive(count=count)
    path = Path(path).expanduser()
    if path.exists():
        raise CourseError(f"{path} already exists. Choose another name.")
    require_writable(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="") as file:
        sheet = csv.DictWriter(file, ["message", *_FIELDS, "split", "template"])
        sheet.writeheader()
        sheet.writerows(_bookings(count, seed))
    return path


def _rows(split: str) -> list[Row]:
    """Validation has other messages in the training wordings."""
    require_split("bookings", split)
    wanted = "test" if split == "test" else "train"
    rows = [row for row in _bookings(seed=int(split == "validation")) if row["split"] == wanted]
    return [{name: row[name] for name in ("message", *_FIELDS)} for row in rows]


def is_the_booking(text: str, row: Row) -> bool:
    given = {key: str(value).strip().casefold() for key, value in (json_object(text) or {}).items()}
    return given == {name: str(row[name]).casefold() for name in _FIELDS}


BUILT_IN = BuiltIn(
    Task(
        _rows,
        prompt="{message}",
        system_prompt="Turn the message into JSON with the keys name, day and people. "
        "Write the day in full, and the people in digits.",
        check=is_the_booking,
        demonstrate=lambda row: json.dumps({name: row[name] for name in _FIELDS}),
        max_new_tokens=40,
    ),
    prompt_tokens=70,
    is_generated=True,
    template_of=lambda row: template_behind(row["message"], _wordings()),
)

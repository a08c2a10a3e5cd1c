"""The task `posts`: short forum posts to summarise, composed from the parts in posts.toml.

It stands in for `tldr` with no download. Each split has problems of its own.
"""

import random
import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path

from course_utils.errors import require_one_of
from course_utils.reading.records import Row
from course_utils.tasks import tldr
from course_utils.tasks.task import BuiltIn

_SIZES = {"train": 1000, "validation": 100, "test": 100}


@cache
def _rows(split: str) -> list[Row]:
    """`person` and `topic` are words that a true summary needs. No reward reads them."""
    require_one_of("split", split, _SIZES)
    parts = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    rng, rows = random.Random(f"posts {split}"), dict[str, Row]()
    while len(rows) < _SIZES[split]:
        person, (problem, topic) = rng.choice(parts["people"]), rng.choice(parts["problems"][split])
        question, (before, after) = rng.choice(parts["questions"]), rng.sample(parts["asides"], 2)
        opening = [rng.choice(parts["greetings"]), before, f"My {person} {problem}."]
        post = " ".join([*opening, rng.choice(parts["attempts"]), after, question])
        summary = f"My {person} {problem}. {question}"
        rows[post] = {"post": post, "answer": summary, "person": person, "topic": topic}
    return list(rows.values())


BUILT_IN = BuiltIn(
    replace(
        tldr.BUILT_IN.task,
        rows=_rows,
        prompt="Post: {post}\n\nSummarise this post in one sentence.",
        system_prompt="You write summaries.",
        max_new_tokens=48,
    ),
    prompt_tokens=100,
    is_generated=True,
)

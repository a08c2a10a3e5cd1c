"""The task `steps`: stories in which one quantity changes up to six times.

They are composed from the parts in steps.toml. A row's `level` is its number of steps.
"""

import random
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from course_utils.errors import require_one_of
from course_utils.reading.records import Row
from course_utils.tasks.task import BuiltIn, Task
from course_utils.tasks.word_problems import APPLY, Step, Story, retell, written_problems

# The symbol, and how often it is drawn.
_OPERATIONS = {"add": ("+", 35), "subtract": ("-", 35), "multiply": ("*", 20), "divide": ("/", 10)}
_KINDS = {"owner": 45, "crowd": 20, "store": 20, "level": 15}
_SIZES = {"train": 9000, "validation": 720, "test": 720}
_MOST_STEPS = 6
_LARGEST = {"easy": 20, "medium": 99, "hard": 999}  # of any number in a story or its working
_FACTOR_WORDS = {
    2: {"doubles": "doubles/doubled", "doubled": "doubled", "twice": "twice", "half": "half"},
    3: {
        "doubles": "triples/tripled",
        "doubled": "tripled",
        "twice": "three times",
        "half": "a third",
    },
    4: {"twice": "four times", "half": "a quarter"},
    5: {"twice": "five times"},
}
_PRONOUNS = {"he": ("he", "him", "his"), "she": ("she", "her", "her")}
_IN_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven")


@cache
def story_parts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def _factors(phrase: str) -> list[int]:
    """The numbers that a phrase can multiply or divide by."""
    if "{x}" in phrase:
        return [2, 3, 4, 5]
    slots = set(re.findall(r"{(doubles|doubled|twice|half)}", phrase))
    return [n for n, words in _FACTOR_WORDS.items() if slots <= words.keys()] if slots else [2]


def _amounts(operation: str, phrase: str, value: int, largest: int) -> list[int]:
    """The second numbers that keep the result whole, and from 2 to `largest`."""
    if operation == "add":
        return list(range(2, min(largest - value, largest // 2) + 1))
    if operation == "subtract":
        return list(range(2, min(value - 2, largest // 2) + 1))
    factors = [n for n in _factors(phrase) for _ in range(4 if n == 2 else 1)]
    if operation == "multiply":
        return [n for n in factors if value * n <= largest]
    return [n for n in factors if value % n == 0 and value > n]


class _Teller:
    """Holds what stays the same through one story: its setting, its people and its tense."""

    def __init__(self, split: str, rng: random.Random) -> None:
        parts, self.rng = story_parts(), rng
        (self.kind,) = rng.choices(list(_KINDS), list(_KINDS.values()))
        self.frames, self.phrases = parts[self.kind], parts[self.kind][split]
        things, _, where = rng.choice(self.phrases["settings"]).partition("|")
        (name, pronoun), (other, _) = (n.split("|") for n in rng.sample(parts["names"][split], 2))
        self.slots = dict(zip(("he", "him", "his"), _PRONOUNS[pronoun], strict=True))
        self.slots |= {"things": things, "where": where, "who": where or name, "other": other}
        self.tense = rng.choice([r"\1", r"\2"])

    def fill(self, template: str, **slots: Any) -> str:
        text = re.sub(r"(\w+)/(\w+)", self.tense, template.format(**self.slots | slots))
        return " ".join(text.split()).replace(" .", ".")

    def opening(self, value: int) -> str:
        amount = f"{value} {self.slots['things']}"
        text = self.fill(self.rng.choice(self.frames["openings"]), n=amount, x=value)
        for slot in ("who", "where"):  # "a baker" is "the baker" from now on
            self.slots[slot] = re.sub(r"\ban? ", "the ", self.slots[slot], count=1)
        return text

    def event(self, operation: str, phrase: str, amount: int, is_repeat: bool) -> tuple[str, str]:
        """The subject, where the phrase has none of its own, and the rest of the clause."""
        rng, things = self.rng, self.slots["things"]
        x = _IN_WORDS[amount - 2] if amount < 12 and rng.random() < 0.08 else amount
        forms = [f"{x}", f"{x} {things}"]
        if operation == "add":
            forms += [
                f"{x} more",
                f"{x} more {things}",
                rng.choice([f"another {x}", f"{x} new ones"]),
            ]
        else:  # "more" must not always mean adding
            forms += [f"{x} of them", f"{x} more" if is_repeat else f"{x} of the {things}"]
        words = self.fill(
            phrase.lstrip("@"), n=rng.choice(forms), x=x, **_FACTOR_WORDS.get(amount, {})
        )
        has_subject = self.kind != "owner" or phrase.startswith("@")
        return "" if has_subject else self.slots[rng.choice(["he", "he", "who"])], words


def _sentences(teller: _Teller, events: list[tuple[str, str]]) -> list[str]:
    """One sentence for each event, or now and then for two."""
    rng, shared = teller.rng, story_parts()["shared"]
    sentences: list[str] = []
    open_subject = None  # of the last sentence, if that can take a second event
    for place, (subject, words) in enumerate(events):
        clause = f"{subject} {words}".strip()
        if open_subject is not None and rng.random() < 0.25:
            join = rng.choice(shared["joins"])
            shares_subject = subject and open_subject and "which" not in join and ";" not in join
            sentences[-1] = f"{sentences[-1][:-1]}{join}{words if shares_subject else clause}."
            open_subject = None
            continue
        links = shared["links" if place else "first_links"]
        if place == len(events) - 1 > 0 and rng.random() < 0.2:
            links = shared["last_links"]
        sentences.append(f"{rng.choice(links)}{clause}.")
        open_subject = subject
    return sentences


def tell_story(split: str, steps: int, largest: int, rng: random.Random) -> Story:
    teller = _Teller(split, rng)
    # Half of the numbers are small, so that a weak model is sometimes right.
    value = rng.randint(4, rng.choice([largest // 4, largest * 2 // 3]))
    opening = teller.opening(value)
    events: list[tuple[str, str]] = []
    working, last = [], None
    while len(events) < steps:
        (operation,) = rng.choices(list(_OPERATIONS), [w for *_, w in _OPERATIONS.values()])
        phrase, (symbol, _) = rng.choice(teller.phrases[operation]), _OPERATIONS[operation]
        if not (amounts := _amounts(operation, phrase, value, largest)):
            continue
        is_small = operation in ("add", "subtract") and rng.random() < 0.5
        amount = rng.choice(amounts[: largest // 8 + 1] if is_small else amounts)
        events.append(teller.event(operation, phrase, amount, is_repeat=operation == last))
        result = APPLY[symbol](value, amount)
        working.append(Step(events[-1][1], f"{value} {symbol} {amount} = {result}"))
        value, last = result, operation

    sentences = [opening, *_sentences(teller, events)]
    if rng.random() < 0.25:
        aside = teller.fill(rng.choice(story_parts()["shared"]["asides"]), x=rng.randint(2, 20))
        sentences.insert(rng.randint(0, len(sentences)), aside)
    question = teller.fill(rng.choice(teller.frames["questions"]))
    if rng.random() < 0.08:
        sentences.insert(0, f"{question} Here is what happens.")
    else:
        sentences.append(question)
    return Story(" ".join(s[0].upper() + s[1:] for s in sentences), working, value)


@cache
def story_rows(split: str, difficulty: str, written_share: float = 0) -> list[Row]:
    """Stories of one to six steps, in turn. `written_share` of them come from `word_problems`."""
    require_one_of("split", split, _SIZES)
    require_one_of("difficulty", difficulty, _LARGEST)
    rng = random.Random(f"steps {split} {difficulty}")
    rows: dict[str, Row] = {}
    while len(rows) < _SIZES[split]:
        steps, largest = len(rows) % _MOST_STEPS + 1, _LARGEST[difficulty]
        if written_share and written_problems(steps) and rng.random() < written_share:
            story = retell(steps, largest, rng)
        else:
            story = tell_story(split, steps, largest, rng)
        rows[story.question] = {
            "question": story.question,
            "answer": str(story.answer),
            "level": len(story.steps),
            "working": "\n".join(f"{step.words}: {step.sum}" for step in story.steps),
        }
    return list(rows.values())


def _demonstration(row: Row) -> str:
    """Each line quotes the story before its sum, which helps a small model to keep its place."""
    return f"Steps:\n{row['working']}\nAnswer: {row['answer']}"


BUILT_IN = BuiltIn(
    Task(
        story_rows,
        system_prompt="Solve the problem.",
        demonstrate=_demonstration,
        max_new_tokens=128,
    ),
    prompt_tokens=120,
    is_generated=True,
)

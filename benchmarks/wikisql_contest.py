"""The contest that lesson 17 reads: ways of training Granite on WikiSQL, against time.

    python benchmarks/wikisql_contest.py search rejection-sampling dpo rloo --minutes 3
    python benchmarks/wikisql_contest.py enter grpo rejection-sampling dpo --minutes 5 --seed 0
    python benchmarks/wikisql_contest.py enter grpo rejection-sampling --minutes 15 --seed 0
    python benchmarks/wikisql_contest.py enter rejection-sampling dpo rloo --minutes 40 --seed 0
    python benchmarks/wikisql_contest.py enter fine-tuning-32 fine-tuning-256 --minutes 30
    python benchmarks/wikisql_contest.py enter fine-tuning-all --minutes 30

An entry is a whole run, whose rate falls to zero as its minutes run out. It adds one line to its
method's record. GRPO's long runs are those of the full recipe, which `wikisql_study.py` tests.
Minutes compare only on one kind of processor, with OMP_NUM_THREADS=1.
Set THP_MEM_ALLOC_ENABLE=1 too. Without huge pages, the rivals' larger batches can lose a third of
their time to page faults.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import wikisql_methods as methods
from wikisql_methods import Clock, Log, Row
from wikisql_study import ATTEMPTS, TASK, digits, marked, of_some_tables, search_rows

from course_utils._files import append_json_lines, read_json_lines, write_json_lines
from course_utils.lessons.records import recorded, study_file
from course_utils.models import quiet_libraries
from course_utils.models.loader import load_for_inference
from course_utils.models.sources import find_model
from course_utils.profiles import Profile, load_profile
from course_utils.runs.folder import runs_root

Settings = dict[str, Any]

TABLES, LONG_RUN = 150, 30
METHODS: dict[str, Callable[[Profile, Clock], Log]] = {
    "grpo": methods.grpo,
    "rloo": methods.rloo,
    "dpo": methods.dpo,
    "plain-dpo": partial(methods.dpo, copying_weight=0),
    "rejection-sampling": methods.rejection_sampling,
    **{f"fine-tuning-{amount}": methods.fine_tuning for amount in ("32", "256", "all")},
}
BEST_FOR_GRPO = ATTEMPTS["smaller steps"]
# Each rival tries GRPO's rate, and one more on the side where its method usually lies.
RATES = {"rejection-sampling": (1e-4, 3e-4), "rloo": (1e-4, 2e-4)}
RATES |= {"dpo": (1e-4, 2e-4), "plain-dpo": (1e-4, 3e-5)}
NOT_SEARCHED: dict[str, Settings] = {
    "grpo": BEST_FOR_GRPO,
    "fine-tuning-32": {"learning_rate": 2e-4, "warm_examples": 32, "num_epochs": 5},
    "fine-tuning-256": {"learning_rate": 2e-4, "warm_examples": 256, "num_epochs": 2},
    "fine-tuning-all": {"learning_rate": 2e-4, "warm_examples": 20_000, "num_epochs": 1},
}


def run(method: str, settings: Settings, minutes: float, seed: int, rows: list[Row]) -> Settings:
    """Train, unless the same run was made before, and mark the model's replies to `rows`."""
    name = f"{method}-{settings['learning_rate']:g}-{minutes:g}-minutes-seed-{seed}"
    folder = runs_root() / "contest" / name
    if not (folder / "log.jsonl").exists():
        profile = load_profile(
            "wikisql", device="cpu", seed=seed, **({"warmup_steps": 0} | settings)
        )
        clock = Clock(minutes, lambda model: model.save_pretrained(folder))
        write_json_lines(folder / "log.jsonl", METHODS[method](profile, clock))
    log = list(read_json_lines(folder / "log.jsonl"))
    scores = marked(*load_for_inference(find_model(folder), "fp32", "cpu"), rows)
    print(f"{name}: {scores.accuracy:.1%} after {len(log)} steps", flush=True)
    used = {"minutes": round(log[-1]["minutes"], 1), "steps": len(log)}
    return {"settings": settings, "seed": seed, **used, "marks": digits(scores.correct)}


def search(method: str, minutes: float) -> None:
    attempts = [BEST_FOR_GRPO | {"learning_rate": rate} for rate in RATES[method]]
    lines = [run(method, settings, minutes, 0, search_rows()) for settings in attempts]
    write_json_lines(study_file("wikisql-rivals-search", method), lines)


def best_settings(method: str) -> Settings:
    if method in NOT_SEARCHED:
        return NOT_SEARCHED[method]
    attempts = recorded("wikisql-rivals-search", method)
    return max(attempts, key=lambda each: each["marks"].count("1"))["settings"]


def gentler(method: str, settings: Settings) -> Settings:
    """Make the changes that turned GRPO's best short run into its full recipe."""
    recipe = load_profile("wikisql")
    rate = settings["learning_rate"] * recipe.learning_rate / BEST_FOR_GRPO["learning_rate"]
    changes = {"learning_rate": round(rate, 9), "warmup_steps": recipe.warmup_steps}
    # A model that copies hotter samples grows less sure with every round, so rivals stay at 1.
    if method in ("grpo", "rloo"):
        changes["temperature"] = recipe.temperature
    return settings | changes


def enter(method: str, minutes: float, seed: int) -> None:
    settings = best_settings(method)
    if minutes >= LONG_RUN and not method.startswith("fine-tuning"):
        settings = gentler(method, settings)
    rows = TASK.load("test")
    numbers = of_some_tables(rows, TABLES)
    line = run(method, settings, minutes, seed, [rows[n] for n in numbers])
    path = study_file("wikisql-contest", method)
    path.parent.mkdir(exist_ok=True)
    append_json_lines(path, [{"allowed": minutes, **line, "rows": numbers}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["search", "enter"])
    parser.add_argument("methods", nargs="+", choices=METHODS)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    quiet_libraries()
    for each in given.methods:
        if given.job == "search":
            search(each, given.minutes)
        else:
            enter(each, given.minutes, given.seed)

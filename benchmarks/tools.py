"""The record of the calculator runs that lesson 18 studies. Its README gives the commands.

python benchmarks/tools.py grpo-test reasoning-three-digits ...

A name is a model and then a set of stories. The record goes in the package.
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from course_utils.evaluation import answer_rows
from course_utils.lessons.records import record_scores
from course_utils.models import quiet_libraries
from course_utils.models.loader import load_for_inference
from course_utils.models.sources import find_model
from course_utils.reading.records import Row
from course_utils.runs.folder import runs_root
from course_utils.tasks import Task, load_task
from course_utils.tasks.own_file import question_of

HERE = Path(__file__).parent
MODELS = {
    "reasoning": ("reference-reasoning", "steps"),
    "warm": (runs_root() / "tools" / "warm", "calculator"),
    "grpo": ("reference-tools", "calculator"),
}
FILES = {"one-quantity": "one_quantity.csv", "textbook": "unseen_stories.csv"}


def stories(name: str, task: Task) -> list[Row]:
    if name in FILES:
        return replace(task, rows=HERE / FILES[name]).load()
    task = replace(task, levels=[2, 3, 4])
    if name == "test":
        return task.load("test", 180)
    large = replace(task, difficulty="hard").load("test")
    return [row for row in large if re.search(r"\d{3}", question_of(row))][:120]


def record(name: str) -> None:
    model_name, _, which = name.partition("-")
    model, task = MODELS[model_name][0], load_task(MODELS[model_name][1])
    loaded = load_for_inference(find_model(model), "fp32", "cpu")
    scores = answer_rows(*loaded, stories(which, task), max_new_tokens=320, task=task)
    record_scores("tools", name, scores)
    print(f"{name}: {scores.accuracy:.1%}, {scores.cut_off:.0%} cut off", flush=True)


if __name__ == "__main__":
    names = [f"{model}-{which}" for model in MODELS for which in ("test", "three-digits", *FILES)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=names)
    quiet_libraries()
    for each in parser.parse_args().names:
        record(each)

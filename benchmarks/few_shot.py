"""The starting model with four solved examples in its prompt, under each lesson's own conditions.

python benchmarks/few_shot.py [LESSON ...]

These are the rivals of the lessons that do not measure one themselves.
"""

import sys
from dataclasses import dataclass, replace

from course_utils.evaluation import answer_rows, with_examples
from course_utils.evaluation.few_shot import worked_examples
from course_utils.models import load_policy, quiet_libraries
from course_utils.profiles import load_profile
from course_utils.tasks.recipe import task_of


@dataclass(frozen=True)
class Conditions:
    profile: str
    split: str
    rows: int
    max_new_tokens: int
    task: str | None = None


LESSONS = {
    "16": Conditions("reasoning", "test", 120, 192),
    "18": Conditions("reasoning", "test", 60, 320, task="calculator"),
}


def measure(lesson: str) -> None:
    how = LESSONS[lesson]
    profile = load_profile(how.profile, device="cpu", warm_start=False)
    task = task_of(profile.replace(task=how.task) if how.task else profile)
    if how.profile == "reasoning":
        task = replace(task, levels=[2, 3, 4])
    rows = task.load(how.split, how.rows)
    asked = with_examples(rows, worked_examples(task, 4, rows))
    scores = answer_rows(*load_policy(profile), asked, task=task, max_new_tokens=how.max_new_tokens)
    finished_right = sum(a.correct and not a.cut_off for a in scores.answers) / len(asked)
    print(f"{lesson}: {scores.accuracy:.1%} right, {finished_right:.1%} right and finished")


if __name__ == "__main__":
    quiet_libraries()
    for each in sys.argv[1:] or LESSONS:
        measure(each)

"""`warm_start`: supervised fine-tuning on a task's demonstrations, to prepare a model for GRPO."""

import gc
import random
from dataclasses import replace
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any

from course_utils._console import notify
from course_utils.errors import CourseError
from course_utils.models.libraries import quiet_libraries
from course_utils.profiles import Profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.reading.records import Row, first_answer
from course_utils.reading.sources import without_held_out
from course_utils.rewards import Tags
from course_utils.runs.folder import WARM_START, Run, read_run
from course_utils.tasks import Task
from course_utils.tasks.checks import gives_answer
from course_utils.tasks.episodes import Episode
from course_utils.tasks.own_file import worked_solution
from course_utils.tasks.proof import passes_check
from course_utils.training.batches import launched_processes
from course_utils.training.rates import with_rate
from course_utils.training.starting import (
    Destination,
    has_finished,
    require_same_start,
    require_start_outside,
    resolve_settings,
)

Example = tuple[Row, Any]  # with the text to copy or, in a task with tools, the `Episode`


def without_working(reply: str, row: Row, tags: Tags) -> str:
    """A demonstration's last line, which is where it gives its answer."""
    if parts := tags.split(reply):
        return tags.write("", parts[3].strip())
    working, _, last_line = reply.strip().rpartition("\n")
    return last_line if working else first_answer(row) or reply


def _answer_alone(reply: str | Episode, row: Row, task: Task) -> str | Episode:
    """An episode loses its calls too."""
    if isinstance(reply, str):
        return without_working(reply, row, task.tags or Tags())
    episode = Episode(task._toolbox, row)
    episode.replay([without_working(reply.messages[-1]["content"], row, task.tags or Tags())])
    return episode


def _right_ones(task: Task, examples: list[Example]) -> list[Example]:
    """The examples that pass the task's check. A reply that is itself the answer needs none."""
    if task.check is None:
        return examples
    right, wrong = list[Example](), list[Example]()
    for row, reply in examples:
        is_the_answer = task.check is gives_answer and reply == first_answer(row)
        (right if is_the_answer or passes_check(task, row, reply) else wrong).append((row, reply))
    if wrong:
        first = wrong[0][1]
        text = first if isinstance(first, str) else first.messages[-1]["content"]
        message = f"{len(wrong)} of {len(examples)} examples fail the task's check: {text!r:.80}"
        if not right:
            raise CourseError(f"{message}. Mend the demonstrations, or the check.")
        notify(f"{message}. They are left out.")
    return right


def warm_examples(profile: Profile, task: Task) -> list[Example]:
    """Rows drawn at random, each with the reply to copy. `worked_share` of them show working."""
    levels, demonstrate = profile.warm_levels or task.levels, task.demonstrate or worked_solution
    task, rng = replace(task, levels=levels, demonstrate=demonstrate), random.Random(profile.seed)
    rows = without_held_out(task.load(profile.split, _keep_names=True))
    demonstrated = task.demonstrated_episode if task._toolbox else task.demonstration
    share = profile.worked_share
    is_paired = profile.warm_same_questions and share > 0
    wanted = ceil(profile.warm_examples * share) if is_paired else profile.warm_examples
    examples: list[Example] = []
    for row in rng.sample(rows, len(rows)):
        if len(examples) < wanted and (reply := demonstrated(row)):
            examples.append((row, reply))
    if not examples:
        raise CourseError(
            "A warm start needs replies to copy. Give the task a `demonstrate` function, or give "
            "the file a 'solution' or an 'answer' column."
        )
    bare = [(row, _answer_alone(reply, row, task)) for row, reply in examples]
    if is_paired:  # side by side, so that the fast trainer reads each question only once
        ends = [round(count / share) for count in range(len(examples) + 1)]
        times = [end - start - 1 for start, end in pairwise(ends)]
        pairs = zip(examples, bare, times, strict=True)
        examples = [each for worked, short, n in pairs for each in [worked, *[short] * n]]
    else:  # the trainer shuffles them
        worked = round(share * len(examples))
        examples[worked:] = bare[worked:]
    return _right_ones(task, examples)[: profile.warm_examples]


def run_warm_start(profile: Profile, task: Task, where: Destination) -> Run:
    if launched_processes() > 1:
        raise CourseError("A warm start runs in one process. Make it first, and then use --from.")
    folder, profile = where.folder(f"{profile.name}-warm"), fit_to_hardware(profile)
    if has_finished(folder, profile, where, WARM_START, processes=1):
        return read_run(folder)
    examples = warm_examples(profile, task)
    require_start_outside(folder, profile, where)
    if where.record:
        require_same_start(folder, profile)
    profile = with_rate(profile, "warm_learning_rate")

    quiet_libraries()
    from course_utils.models.fast.rough import rough_products
    from course_utils.training.live_curve import train_behind_a_bar
    from course_utils.training.recording import record_run
    from course_utils.training.warm_trainer import build_warm_trainer

    trainer = build_warm_trainer(profile, task, examples, folder)
    run = record_run(trainer, profile, overwrite=where.overwrite, resume=where.resume)
    with rough_products(profile.rough_products):
        train_behind_a_bar(trainer, "Warm start", ceil(len(examples) / profile.warm_batch_size))
    del trainer
    gc.collect()  # a trainer refers to itself, and GRPO is about to load a model of its own
    return run


def warm_start(
    profile: str | Path | Profile = "auto",
    *,
    output_dir: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    task: str | Task | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> Run:
    """Fine-tune on demonstrations, and return the run. The arguments are those of `train`.

    >>> warm = warm_start("tiny", task="steps", warm_examples=200, worked_share=0.4)
    >>> train(start_from=warm.folder)
    """
    where = Destination(output_dir, overwrite, resume, trust_code)
    # Here these two are about the warm start, and not about the GRPO that may follow.
    steps, rate = settings.pop("max_steps", None), settings.pop("learning_rate", None)
    chosen, loaded = resolve_settings(profile, where, task=task, **settings)
    examples = None if steps is None else steps * chosen.warm_batch_size
    return run_warm_start(
        chosen.replace(warm_examples=examples, warm_learning_rate=rate), loaded, where
    )

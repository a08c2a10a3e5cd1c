"""The evaluation folder (format 1). docs/evaluation.md describes it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from course_utils._files import (
    read_versioned,
    require_free,
    whole_file,
    write_json,
)
from course_utils.evaluation.exam import Exam, Request
from course_utils.evaluation.report import write_report
from course_utils.evaluation.results import Evaluation
from course_utils.rewards.rubric import reward_name

FORMAT_VERSION = 1
RECORD, ANSWERS, REPORT, REPLIES = "evaluation.json", "answers.jsonl", "report.html", "replies"


def read_evaluation(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / RECORD, FORMAT_VERSION, ["request"], "evaluate --output-dir")


def marking_of(exam: Exam, request: Request) -> list[Any]:
    """Describe how the replies are marked. It is part of the digest by which a folder is known."""
    profile, task = exam.recipe.profile, exam.recipe.task
    has_check = exam.check is not None and (task.check is not None or not request.checker)
    rewards, weights, judge = request.rewards, request.reward_weights, profile.reward_model
    if not (request.names_rewards or has_check):
        rewards, weights = profile.rewards, task.reward_weights or ()
    elif not request.names_rewards:
        judge = None
    names = [each if isinstance(each, str) else reward_name(each) for each in rewards]
    checker = getattr(request.checker, "__name__", None)
    of_the_task = filter(None, [profile.task, profile.tags, dict(task.chat_template_kwargs)])
    return [[*names, judge] if judge else names, list(weights), checker, *of_the_task]


def open_folder(folder: Path, request: str, *, overwrite: bool) -> None:
    """Claim a new folder, or one that holds this same evaluation, finished or not.

    With `overwrite`, another evaluation's results stay until the new ones are ready.
    """
    is_an_evaluation = (folder / RECORD).exists()
    is_this_one = is_an_evaluation and read_evaluation(folder)["request"] == request
    holds = "an evaluation of other models, rows or settings" if is_an_evaluation else None
    require_free(folder, overwrite=overwrite or is_this_one, holds=holds)
    if not is_an_evaluation:
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, "request": request})


def _row_results(result: Evaluation, row: int) -> dict[str, Any]:
    greedy = {"model": result.model, "baseline": result.baseline, "few_shot": result.few_shot}
    sampled = {"sampled": result.sampled, "baseline_sampled": result.baseline_sampled}
    return {
        "row": row,
        **{name: asdict(scores.answers[row]) for name, scores in greedy.items() if scores},
        **{name: list(map(asdict, each.groups[row])) for name, each in sampled.items() if each},
    }


def finish_folder(folder: Path, request: str, result: Evaluation) -> None:
    lines = (json.dumps(_row_results(result, row)) for row in range(len(result.model.answers)))
    with whole_file(folder / ANSWERS) as draft:
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    write_report(result, folder / REPORT, overwrite=True)
    record = {
        "format_version": FORMAT_VERSION,
        "request": request,
        "model": result.model_name,
        "model_fingerprint": result.model_fingerprint,
        "baseline": result.baseline_name,
        "summary": result.to_dict(),
    }
    write_json(folder / RECORD, record)

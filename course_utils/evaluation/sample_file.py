"""`sample`: a model's replies to a task, written as chats from which a warm start can learn."""

from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from course_utils._files import require_writable, write_json_lines
from course_utils.errors import CourseError, require_positive
from course_utils.evaluation.candidate import Asking, Candidate
from course_utils.evaluation.exam import Exam, Request, profile_for, set_exam
from course_utils.evaluation.marking import checked
from course_utils.models.sources import find_model
from course_utils.reading.records import Row
from course_utils.reading.sources import without_held_out
from course_utils.reading.tool_calls import has_own_tools
from course_utils.tasks import Task


@dataclass(frozen=True)
class SampleFile:
    """What `sample` wrote. A reply that was cut off, or that repeats another, is never written."""

    path: Path
    questions: int
    replies: int
    right: int | None  # None if the task has no check
    written: int

    def __str__(self) -> str:
        right = "" if self.right is None else f", of which {self.right} were right"
        return (
            f"{self.replies} replies to {self.questions} questions{right}. "
            f"{self.written} are in {self.path}"
        )


def _require_output(path: Path, overwrite: bool) -> None:
    if path.suffix != ".jsonl" or path.is_dir():
        raise CourseError(f"--output must name a .jsonl file, not {path}.")
    if path.exists() and not overwrite:
        raise CourseError(f"{path} exists. Choose another --output, or add --overwrite.")
    require_writable(path.absolute().parent, "--output")


def _require_plain_chats(exam: Exam, only_right: bool) -> None:
    if exam.task._toolbox or any(has_own_tools(row["prompt"]) for row in exam.rows):
        raise CourseError("A warm start cannot learn tool calls from a file, so none is sampled.")
    if only_right and exam.check is None:
        raise CourseError("--only-right needs gold answers, or a task with a check.")


def _chat(row: Row, reply: str) -> dict[str, Any]:
    return {"messages": [*row["prompt"], {"role": "assistant", "content": reply}]}


def sample(
    model: str | Path,
    output: str | Path,
    *,
    samples: int = 1,
    only_right: bool = False,
    temperature: float = 1.0,
    seed: int = 0,
    task: str | Task | None = None,
    dataset: str | Path | None = None,
    split: str = "train",
    limit: int | None = None,
    system_prompt: str | None = None,
    max_new_tokens: int | None = None,
    batch_size: int = 64,
    device: str = "auto",
    chat_template: str | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> SampleFile:
    """Write a model's replies to the training rows in a .jsonl file of chats.

    With `only_right`, a warm start on that file is rejection sampling. If another model is
    warmed on it, that is distillation. The other arguments are those of `evaluate`.
    """
    require_positive(samples=samples)
    if not (isfinite(temperature) and temperature >= 0):
        raise CourseError(f"The temperature cannot be {temperature}. Give 0 or more.")
    _require_output(path := Path(output).expanduser(), overwrite)
    source = find_model(model).with_template(chat_template)
    run = source if source.trained_with else None
    settings: dict[str, Any] = {"task": task, "dataset": dataset and str(dataset)}
    settings |= {"system_prompt": system_prompt, "eval_max_new_tokens": max_new_tokens}
    request = Request(settings, split, limit, (), (), None, None, False, trust_code)
    exam = set_exam(profile_for(model, run), run, request)
    _require_plain_chats(exam, only_right)
    questions = without_held_out(exam.rows) if split == "train" else exam.rows

    rows = [row for row in questions for _ in range(samples)]
    limits = (max_new_tokens or exam.max_new_tokens, batch_size)
    asking = Asking(*limits, temperature, seed, exam.task.chat_template_kwargs)
    asking.require_valid(rows)
    candidate = Candidate(source, device)
    script = candidate.script(rows, asking, exam.task)
    answers = checked(exam.check, rows, script).answers

    chats = {}
    for place, (row, reply, answer) in enumerate(zip(rows, script.replies, answers, strict=True)):
        text = script.tags.whole_text(reply.completion).strip()
        if text and not reply.cut_off and (answer.correct or not only_right):
            chats[place // samples, text] = _chat(row, text)
    if not chats:
        raise CourseError(
            f"None of the {len(rows)} replies was {'right' if only_right else 'finished'}, so "
            "nothing was written. Try more --samples, or a higher --max-new-tokens."
        )
    write_json_lines(path, chats.values())
    candidate.discard_saved_replies()
    right = sum(bool(answer.correct) for answer in answers) if exam.check else None
    return SampleFile(path, len(questions), len(rows), right, len(chats))

"""The recorded runs that the lessons study. Programs in benchmarks/ write these files."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from course_utils._files import read_json_lines, write_json_lines
from course_utils.errors import require_one_of
from course_utils.evaluation.scores import Answer, Scores
from course_utils.tasks import load_task

STUDIES = Path(__file__).parents[1] / "assets" / "studies"
_KEPT = ("question", "gold", "text", "tokens", "cut_off", "correct", "strictly_correct")


def recorded_log(name: str) -> list[dict[str, Any]]:
    """A GRPO run's metrics under TRL's names, and `worked`, the share of replies with a sum."""
    return recorded("reasoning-logs", name)


def recorded_answers(name: str, levels: Collection[int] = (2, 3, 4)) -> Scores:
    """A model's marked answers to those of the `steps` stories that have `levels` steps."""
    records, task = recorded("reasoning-answers", name), load_task("steps")
    rows = task.load(records[0]["split"])
    asked = [(rows[record["row"]], record) for record in records]
    return Scores(
        [
            Answer(row["prompt"][-1]["content"], row["answer"], **record["answer"])
            for row, record in asked
            if row["level"] in levels
        ]
    )


def study_file(study: str, name: str) -> Path:
    return STUDIES / study / f"{name}.jsonl"


def recorded(study: str, name: str) -> list[dict[str, Any]]:
    """The lines of one file of a recorded study, such as a run's log."""
    require_one_of("study", study, sorted(path.name for path in STUDIES.glob("*/")))
    require_one_of("record", name, sorted(path.stem for path in (STUDIES / study).glob("*.jsonl")))
    return read_json_lines(study_file(study, name))


def recorded_scores(study: str, name: str) -> Scores:
    """A model's marked answers, from a recorded study."""
    return Scores([Answer(**record) for record in recorded(study, name)])


def record_scores(study: str, name: str, scores: Scores) -> None:
    (path := study_file(study, name)).parent.mkdir(parents=True, exist_ok=True)
    write_json_lines(path, ({key: getattr(each, key) for key in _KEPT} for each in scores.answers))


def recorded_marks(study: str, name: str) -> Scores:
    """Return a model's marks on public data. The record has row numbers in place of questions."""
    return Scores(
        [
            Answer(
                question=f"Row {line['row']}",
                gold="",
                text=line.get("text", ""),
                tokens=line["tokens"],
                cut_off=line["cut_off"],
                correct=line["correct"],
                strictly_correct=line["correct"],
                group=str(line["table"]),
            )
            for line in recorded(study, name)
        ]
    )


def recorded_tries(study: str, name: str, tries: int = 1) -> Scores:
    """Return a model's marks from a record that has one digit for each reply.

    Each question has `tries` replies running. Only the first few replies have their text.
    """
    (line,) = recorded(study, name)
    return Scores(
        [
            Answer(
                question=f"Row {number // tries}",
                gold="",
                text=line["texts"][number] if number < len(line["texts"]) else "",
                tokens=tokens,
                cut_off=line["cut_off"][number] == "1",
                correct=line["lenient"][number] == "1",
                strictly_correct=line["strict"][number] == "1",
            )
            for number, tokens in enumerate(line["tokens"])
        ]
    )

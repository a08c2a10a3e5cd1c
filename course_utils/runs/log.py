"""A run's log as columns of numbers, wherever it was kept."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from course_utils._files import read_json_lines
from course_utils.errors import CourseError, first_line
from course_utils.runs.checkpoints import STATE, checkpoints_in
from course_utils.runs.folder import EVAL_METRICS, METRICS, RECORD, SAMPLES, read_record

Entry = Mapping[str, Any]
_OLD_NAMES = {"completion_length": "completions/mean_length"}  # TRL before 0.17


class Unknown(Exception):
    """Raised when the log cannot answer the question."""


def _number(value: Any) -> float | None:
    """Return a value as a float, or else None. Some tools log numbers, and NaN, as text."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


@dataclass(frozen=True)
class Log:
    columns: dict[str, dict[float, float]]  # for each metric, its value at each step

    @classmethod
    def of(cls, entries: Sequence[Entry], source: object = "The log") -> "Log":
        if not isinstance(entries, Sequence) or not all(isinstance(e, Mapping) for e in entries):
            raise CourseError(f"{source} is not a training log. Give a run, or a {STATE}.")
        columns: dict[str, dict[float, float]] = defaultdict(dict)
        for place, entry in enumerate(entries, start=1):
            step = _number(entry.get("step"))
            step = place if step is None or not math.isfinite(step) else step
            for name, value in entry.items():
                if (number := _number(value)) is not None:
                    columns[_OLD_NAMES.get(name, name)][step] = number
        if not columns:
            raise CourseError(f"{source} has no logged step yet. Wait, or lower logging_steps.")
        return cls({name: dict(sorted(column.items())) for name, column in columns.items()})

    @property
    def steps(self) -> int:
        return int(max(max(column) for column in self.columns.values()))

    def raw(self, name: str) -> list[float]:
        if name not in self.columns:
            raise Unknown(f"{name} was not logged.")
        return list(self.columns[name].values())

    def finite(self, name: str, at_least: int = 1) -> list[float]:
        values = [value for value in self.raw(name) if math.isfinite(value)]
        if len(values) < at_least:
            raise Unknown(f"{name} has {len(values)} finite value(s), and this needs {at_least}.")
        return values


def _tied_shares(samples: Sequence[Entry]) -> dict[int, float]:
    groups: dict[int, dict[str, set[float]]] = defaultdict(lambda: defaultdict(set))
    for sample in samples:
        groups[sample["step"]][str(sample["prompt"])].add(round(sample["advantage"], 5))
    return {step: fmean(len(g) == 1 for g in each.values()) for step, each in groups.items()}


def _run_entries(folder: Path) -> list[Entry]:
    entries: list[Entry] = [*read_json_lines(folder / METRICS)]
    entries += read_json_lines(folder / EVAL_METRICS)
    config = read_record(folder / RECORD)["grpo_config"] if (folder / RECORD).exists() else {}
    if config.get("scale_rewards") == "batch":  # TRL's own figure is then about the whole batch
        shares = _tied_shares(read_json_lines(folder / SAMPLES))
        entries += [{"step": step, "frac_reward_zero_std": share} for step, share in shares.items()]
    return entries


def _entries_at(path: Path) -> Any:
    if path.is_file():
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in text.splitlines() if line.rstrip().endswith("}")]
        state = json.loads(text)
        return state.get("log_history") if isinstance(state, dict) else state
    if (path / METRICS).exists() or (path / RECORD).exists():
        return _run_entries(path)
    for folder in (path, *reversed(checkpoints_in(path).values())):
        if (folder / STATE).is_file():
            return _entries_at(folder / STATE)
    raise CourseError(f"{path} has no {METRICS} or {STATE}. Give a run or a checkpoint.")


def read_log(path: Path) -> Log:
    if not path.exists():
        raise CourseError(f"There is no {path}. Give a run folder, a checkpoint or a {STATE}.")
    try:
        return Log.of(_entries_at(path), path)
    except CourseError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise CourseError(f"Cannot read {path} as a training log ({first_line(error)}).") from error

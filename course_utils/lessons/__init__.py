"""What the notebooks share, and the runner that executes them."""

from typing import TYPE_CHECKING

from course_utils._lazy import lazy_names
from course_utils.lessons.experiments import (
    TrainedModel,
    score_on_test,
    side_profile,
    train_adapter,
    train_quietly,
    trained_model,
)
from course_utils.lessons.notebooks import NotebookResult, copy_notebooks, run_notebooks
from course_utils.lessons.peak_memory import measure_memory
from course_utils.lessons.records import (
    recorded,
    recorded_answers,
    recorded_log,
    recorded_marks,
    recorded_scores,
    recorded_tries,
)
from course_utils.lessons.setup import expect, setup_report, start_lesson

if TYPE_CHECKING:
    from course_utils.lessons.colab import build_colab

__all__ = [
    "NotebookResult",
    "TrainedModel",
    "build_colab",
    "copy_notebooks",
    "expect",
    "measure_memory",
    "recorded",
    "recorded_answers",
    "recorded_log",
    "recorded_marks",
    "recorded_scores",
    "recorded_tries",
    "run_notebooks",
    "score_on_test",
    "setup_report",
    "side_profile",
    "start_lesson",
    "train_adapter",
    "train_quietly",
    "trained_model",
]

__getattr__ = lazy_names(__name__)

"""Scoring a model, and telling whether it is really better than another. See docs/evaluation.md."""

from typing import TYPE_CHECKING

from course_utils._lazy import lazy_names
from course_utils.evaluation.chatting import Chat
from course_utils.evaluation.comparing import RunComparison, compare_runs
from course_utils.evaluation.examples import with_examples
from course_utils.evaluation.job import evaluate, score_model
from course_utils.evaluation.measures import GainSplit, Samples, split_gain
from course_utils.evaluation.report import write_report
from course_utils.evaluation.results import Evaluation
from course_utils.evaluation.sample_file import SampleFile, sample
from course_utils.evaluation.scores import Answer, Scores
from course_utils.evaluation.statistics import (
    Comparison,
    MeanComparison,
    compare,
    compare_means,
    pass_at_k,
    wilson_interval,
)

if TYPE_CHECKING:
    from course_utils.evaluation.answering import answer_rows

__all__ = [
    "Answer",
    "Chat",
    "Comparison",
    "Evaluation",
    "GainSplit",
    "MeanComparison",
    "RunComparison",
    "SampleFile",
    "Samples",
    "Scores",
    "answer_rows",
    "compare",
    "compare_means",
    "compare_runs",
    "evaluate",
    "pass_at_k",
    "sample",
    "score_model",
    "split_gain",
    "wilson_interval",
    "with_examples",
    "write_report",
]

__getattr__ = lazy_names(__name__)

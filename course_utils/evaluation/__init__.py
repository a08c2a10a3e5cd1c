"""Scoring a model, and telling whether it is really better than another. See docs/evaluation.md."""

from course_utils.evaluation.chat import Chat
from course_utils.evaluation.comparison import RunComparison, compare_runs
from course_utils.evaluation.evaluator import answer_rows, evaluate, score_model
from course_utils.evaluation.few_shot import with_examples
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

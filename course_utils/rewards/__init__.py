"""Checking answers, the reward functions built on that, and the audit. See docs/rewards.md."""

from typing import TYPE_CHECKING

from course_utils._lazy import lazy_names
from course_utils.rewards.checker import Verdict, check_answer, is_correct
from course_utils.rewards.completions import (
    Reply,
    Tags,
    code_in,
    completion_text,
    json_object,
    transcript,
)
from course_utils.rewards.judges import make_judge_reward
from course_utils.rewards.library import (
    correctness_reward,
    make_correctness_reward,
    make_integer_reward,
    make_length_reward,
    make_minimum_reasoning_reward,
    make_pairwise_reward,
    make_repetition_reward,
    make_soft_format_reward,
    make_strict_format_reward,
    make_tag_count_reward,
    make_trailing_text_reward,
    sentence_ending_reward,
)
from course_utils.rewards.programs import make_python_check, passes_tests
from course_utils.rewards.queries import make_sql_check, run_query
from course_utils.rewards.rubric import Rubric, finished_only

if TYPE_CHECKING:  # the audit needs tasks, which need rewards
    from course_utils.audit.report import AuditReport
    from course_utils.audit.trials import audit

__all__ = [
    "AuditReport",
    "Reply",
    "Rubric",
    "Tags",
    "Verdict",
    "audit",
    "check_answer",
    "code_in",
    "completion_text",
    "correctness_reward",
    "finished_only",
    "is_correct",
    "json_object",
    "make_correctness_reward",
    "make_integer_reward",
    "make_judge_reward",
    "make_length_reward",
    "make_minimum_reasoning_reward",
    "make_pairwise_reward",
    "make_python_check",
    "make_repetition_reward",
    "make_soft_format_reward",
    "make_sql_check",
    "make_strict_format_reward",
    "make_tag_count_reward",
    "make_trailing_text_reward",
    "passes_tests",
    "run_query",
    "sentence_ending_reward",
    "transcript",
]


__getattr__ = lazy_names(__name__)

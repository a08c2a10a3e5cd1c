"""Tasks: what a model is asked, and how its replies are judged. See docs/tasks.md."""

from course_utils.rewards import Reply, Rubric
from course_utils.tasks.registry import load_task
from course_utils.tasks.task import Task
from course_utils.tasks.tools import ToolLimits, calls_in, tool_call

__all__ = ["Reply", "Rubric", "Task", "ToolLimits", "calls_in", "load_task", "tool_call"]

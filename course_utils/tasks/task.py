"""A task: its rows, its prompt, its check, its rewards and its demonstrations, in one object."""

import inspect
import random
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from string import Formatter
from typing import Any

from course_utils.errors import CourseError, did_you_mean, first_line, require_positive
from course_utils.reading.columns import make_rows
from course_utils.reading.json_files import listed_records
from course_utils.reading.records import Columns, ReadOptions, Row, first_answer
from course_utils.reading.sources import SUFFIXES, read_rows
from course_utils.reading.tool_calls import as_calls, has_own_tools
from course_utils.rewards.calling import (
    Reward,
    check_signature,
    finished_only,
    users_line,
)
from course_utils.rewards.checking import require_golds
from course_utils.rewards.completions import DEFAULT_TAGS, Tags, completion_text
from course_utils.rewards.library import make_correctness_reward, rewards_by_name
from course_utils.rewards.rubric import Rubric, checked_weights
from course_utils.rewards.spans import marked_answer
from course_utils.tasks.checks import Check, check_as_reward, gives_answer
from course_utils.tasks.code import load_objects
from course_utils.tasks.episodes import Episode, Toolbox
from course_utils.tasks.tool_limits import Tool, ToolLimits

CORRECTNESS = "correctness"  # as the name of a reward, it means the task's check
LEVEL = "level"  # the column that says how hard a row is


def _require_a_row(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise CourseError(f"The limit cannot be {limit}. Ask for at least one row.")


def _call_users(function: Callable[..., Any], job: str, *arguments: Any, **options: Any) -> Any:
    try:
        result = function(*arguments, **options)
        return list(result) if inspect.isgenerator(result) else result
    except CourseError:
        raise
    except Exception as error:
        raise CourseError(
            f"The task's `{job}` failed: {type(error).__name__}: {first_line(error)}"
            f"{users_line(traceback.extract_tb(error.__traceback__))}. Mend it, and try again."
        ) from error


def _callers_globals() -> dict[str, Any]:
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__") in (__name__, "dataclasses"):
        frame = frame.f_back
    return frame.f_globals if frame else {}


@dataclass(frozen=True, eq=False)
class Task:
    """What a model is asked, and how its replies are judged. docs/tasks.md describes each field.

    Only `rows` is required: a built-in name, a file, a Hub dataset, a list of dictionaries, or a
    function from the name of a split to such a list. A relative file is found beside the Python
    file that defines the task. With no `check` and no `rewards`, a reply must give the `answer`.
    """

    rows: str | Path | Iterable[Any] | Callable[..., Iterable[Any]]
    _: KW_ONLY
    prompt: str | None = None  # a template over the columns, such as "Make {target}."
    system_prompt: str = ""
    check: Check | None = None  # gives accuracy, and is the reward unless there are `rewards`
    rewards: Rubric | Reward | Sequence[Reward | str] | None = None
    reward_weights: Sequence[float] | None = None
    demonstrate: Callable[[Row], Any] | None = None  # a good reply to a row, or a list of turns
    tools: Sequence[Tool] = ()
    environment: Callable[[], Any] | None = None  # a class, as for TRL's environment_factory
    tool_limits: ToolLimits = ToolLimits()  # noqa: RUF009 - it is frozen
    max_new_tokens: int | None = None
    group_column: str | None = None  # rows that share its value are not independent
    tags: Tags | None = None
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)

    prompt_column: str | None = None
    answer_column: str | None = None
    subset: str | None = None
    encoding: str | None = None
    exact_text: bool = False
    difficulty: str = "medium"  # for a function of the split that takes it
    levels: Sequence[int] = ()  # keeps only the rows whose `level` column is one of these

    def __post_init__(self) -> None:
        def settle(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        settle("_defined_in", home := _callers_globals())
        is_ours = home.get("__name__", "").startswith("course_utils.")
        file = "" if is_ours else home.get("__file__", "")
        if isinstance(self.rows, str | Path):
            beside = Path(file).absolute().parent / Path(self.rows).expanduser()
            is_beside = beside.suffix.lower() in SUFFIXES or (
                beside.is_dir() and self.rows not in _built_in()
            )
            settle("rows", str(beside if file and is_beside else self.rows))
        elif isinstance(self.rows, Mapping) or not (
            callable(self.rows) or isinstance(self.rows, Iterable)
        ):
            raise CourseError(
                "A task's rows are a name, a file, a list, or a function of the split."
            )
        elif not callable(self.rows):
            settle("rows", list(self.rows))  # a generator could be read only once
        settle("tools", [self.tools] if callable(self.tools) else list(self.tools))
        if not all(hasattr(tool, "__name__") and callable(tool) for tool in self.tools):
            raise CourseError("A task's tools are functions, each with a name of its own.")
        require_positive(**vars(self.tool_limits))
        for name in ("check", "demonstrate", "environment"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise CourseError(
                    f"A task's {name} is a function, not {getattr(self, name)!r:.40}."
                )
        if isinstance(self.rewards, str) or callable(self.rewards):
            settle("rewards", [self.rewards])
        if self.check is None and CORRECTNESS in self._listed_rewards:
            settle("check", gives_answer)

    @cached_property
    def _toolbox(self) -> Toolbox:
        return Toolbox(self.tools, self.environment, self.tool_limits)

    @property
    def _listed_rewards(self) -> Sequence[Any]:
        """As in TRL, an environment's own reward comes after any others."""
        own = self._toolbox.reward
        if isinstance(self.rewards, Rubric):
            listed: Sequence[Any] = self.rewards.functions
        elif isinstance(self.rewards, Sequence):
            listed = self.rewards
        else:
            listed = [CORRECTNESS] if self.check or not own else []
        others = [each for each in listed if not hasattr(each, "is_the_environments")]
        return [*others, own] if own else others

    @property
    def _needs_answer(self) -> bool:
        return self.check is gives_answer and CORRECTNESS in self._listed_rewards

    @property
    def _has_own_code(self) -> bool:
        is_own = [not isinstance(each, str) or ":" in each for each in self._listed_rewards]
        return any(is_own) or self.check not in (None, gives_answer)

    @property
    def _is_one_table(self) -> bool:
        """Whether the rows are a file or a list, which have no splits of their own."""
        if isinstance(self.rows, str):
            return self.rows not in _built_in() and Path(self.rows).expanduser().is_file()
        return not callable(self.rows)

    def _read(self, split: str | None, keep_names: bool) -> list[Row]:
        # A check of the user's own reads the columns itself, so none is taken for the answer.
        no_answer = self.answer_column is None and self.check not in (None, gives_answer)
        options = ReadOptions(
            prompt_column=self.prompt_column,
            answer_column="" if no_answer else self.answer_column,
            subset=self.subset,
            encoding=self.encoding,
            exact_text=self.exact_text,
            needs_answer=self._needs_answer,
            template=self.prompt,
            keep_names=keep_names,
        )
        source = self.rows
        if isinstance(source, str) and source in _built_in():
            known = _built_in()[source].task
            asked = replace(known, prompt=self.prompt or known.prompt, difficulty=self.difficulty)
            return asked._read(split, keep_names=False)
        if not callable(source):
            return read_rows(source, split, options, _built_in())
        takes_difficulty = "difficulty" in inspect.signature(source).parameters
        dial = {"difficulty": self.difficulty} if takes_difficulty else {}
        listed = _call_users(source, "rows", split or "train", **dial)
        if isinstance(listed, str | Mapping) or not isinstance(listed, Iterable):
            raise CourseError(f"The task's `rows` must return a list, not {listed!r:.60}.")
        name = f"The {split or 'train'} split"
        return make_rows(listed_records(listed, name), options, name)

    def load(
        self, split: str | None = None, limit: int | None = None, *, _keep_names: bool | None = None
    ) -> list[Row]:
        """The rows as TRL takes them: a chat `prompt`, and the other columns.

        With no `split`, a file or a list gives every row, and anything else its training rows.
        """
        _require_a_row(limit)
        rows = self._read(split, self._has_own_code if _keep_names is None else _keep_names)
        if self.levels and rows:
            found, wanted = {str(row.get(LEVEL)) for row in rows}, set(map(str, self.levels))
            if wanted - found:
                has = (
                    f"levels {', '.join(sorted(found))}"
                    if LEVEL in rows[0]
                    else "no 'level' column"
                )
                raise CourseError(f"No row has level {min(wanted - found)}. The data has {has}.")
            rows = [row for row in rows if str(row[LEVEL]) in wanted]
        if not (rows := rows[:limit]):
            raise CourseError(
                f"The {split or 'train'} split has no rows. Add more rows to the data."
            )
        self._require_judgeable_calls(rows)
        self._require_a_blank(rows)
        for row in rows:
            if self.system_prompt and row["prompt"][0]["role"] != "system":
                row["prompt"].insert(0, {"role": "system", "content": self.system_prompt})
        return rows

    def _shuffled(self, split: str | None, keep_names: bool | None = None) -> list[tuple[int, Row]]:
        """The rows with their numbers, in a random order that is the same every time."""
        numbered = list(enumerate(self.load(split, _keep_names=keep_names)))
        known = (each for name, each in _built_in().items() if self.rows in (name, each.task.rows))
        if not any(each.is_generated for each in known):
            random.Random(0).shuffle(numbered)
        return numbered

    def sample(self, split: str | None, size: int | None) -> list[Row]:
        """A seeded random sample of the rows, in their own order. A size of None gives them all.

        A file is often sorted, so its first rows would not stand for the rest.
        """
        _require_a_row(size)
        return [row for _, row in sorted(self._shuffled(split)[:size], key=lambda pair: pair[0])]

    def groups_of(self, rows: Sequence[Row]) -> list[str] | None:
        """Each row's value in the `group_column`, if the task has one."""
        if self.group_column is None:
            return None
        try:
            return [str(Columns(row)[self.group_column]) for row in rows]
        except KeyError:
            raise CourseError(
                f"The rows have no column '{self.group_column}' to be grouped by. They have "
                f"{', '.join(rows[0])}."
            ) from None

    def _require_a_blank(self, rows: Sequence[Row]) -> None:
        if (
            not self.prompt
            or self.environment
            or any(part[1] for part in Formatter().parse(self.prompt))
        ):
            return
        if any(row != rows[0] for row in rows) and not has_own_tools(rows[0]["prompt"]):
            columns = [name for name in rows[0] if name not in ("prompt", "answer")]
            raise CourseError(
                "The prompt template has no blank, so every row would get the same prompt. Put a "
                f"column's name in braces, such as {{{columns[0] if columns else 'question'}}}."
            )

    def _require_judgeable_calls(self, rows: Sequence[Row]) -> None:
        offering = [row for row in rows if has_own_tools(row["prompt"])]
        if offering and self._toolbox:
            raise CourseError("The task has tools, and so do its rows. Remove one or the other.")
        if self._needs_answer and any(as_calls(row.get("answer")) for row in offering):
            raise CourseError(
                "The answers are tool calls, which the usual check cannot judge. Name their "
                "column 'tool_calls', and add --task bfcl, whose check compares calls."
            )

    def _good_turns(self, row: Row) -> list[Any]:
        gold, tags = first_answer(row) or None, self.tags or DEFAULT_TAGS
        given = (
            _call_users(self.demonstrate, "demonstrate", Columns(row)) if self.demonstrate else gold
        )
        if given is None:
            return []
        *earlier, reply = given if given and self._toolbox and isinstance(given, list) else [given]
        if isinstance(reply, dict) and self._toolbox:
            reply = completion_text([reply]) or reply
        if not isinstance(reply, str) or not all(
            isinstance(e, dict) and "role" in e for e in earlier
        ):
            or_turns = ", or a list of tool calls and then text" * bool(self._toolbox)
            raise CourseError(
                f"The task's `demonstrate` must return text{or_turns}, not {given!r:.60}."
            )
        opening = tags.markers[2]
        if reply and gold and opening in self.system_prompt and opening not in reply:
            reply = tags.write(reply.partition("####")[0].strip(), marked_answer(gold) or gold)
        return [*earlier, reply]

    def demonstration(self, row: Row) -> str | None:
        """A good reply to a row, or None if there is none. It has tags if the prompt wants them.

        With tools, it is the last turn of `demonstrated_episode`.
        """
        return turns[-1] if (turns := self._good_turns(row)) else None

    def demonstrated_episode(self, row: Row) -> Episode | None:
        """The demonstration with its tools run. Its `messages` are the whole completion."""
        if not (turns := self._good_turns(row)):
            return None
        episode = Episode(self._toolbox, row)
        episode.replay(turns)
        return episode

    def _with_rewards_loaded(self) -> "Task":
        """Runs each file that a reward names, once. Every other name must be the library's."""
        names = [each for each in self._listed_rewards if isinstance(each, str)]
        known = [CORRECTNESS, *rewards_by_name()]
        for name in names:
            if name not in known and ".py:" not in name:
                raise CourseError(
                    f"There is no reward '{name}'.{did_you_mean(name, known)} "
                    f"Give FILE.py:FUNCTION, or one of {', '.join(known)}."
                )
        if not (own := load_objects([name for name in names if name not in known], "function")):
            return self
        listed = [
            own.get(each, each) if isinstance(each, str) else each for each in self._listed_rewards
        ]
        return replace(self, rewards=listed)

    def _require_scorable(self, rows: Sequence[Row], source: str, judges: int = 0) -> None:
        """What can be told about the rewards before any model loads."""
        if self.reward_weights is not None:
            checked_weights(self.reward_weights, len(self._listed_rewards) + judges)
        if self._needs_answer:
            require_golds(rows, source)
        for reward in filter(callable, self._listed_rewards):
            check_signature(reward, [*rows[0], *["environments"] * bool(self.environment)])

    def rubric(
        self,
        end_token_ids: Collection[int],
        *,
        tags: Tags | None = None,
        target_length: int = 50,
        reward_model: Reward | None = None,
    ) -> Rubric:
        """The rewards, for a model with these end tokens. The check pays only a finished reply."""
        task, tags = self._with_rewards_loaded(), tags or self.tags or DEFAULT_TAGS
        if isinstance(given := task.rewards, Rubric):
            if own := task._toolbox.reward:
                named = dict(zip(given.names, given.functions, strict=True)) | {own.__name__: own}
                given = Rubric(named, [*given.weights, 1.0])
            return given.reweighted(task.reward_weights)
        named = rewards_by_name(tags, target_length)
        if task.check is not None:
            is_usual = task.check is gives_answer
            right = make_correctness_reward(tags) if is_usual else check_as_reward(task.check, tags)
            named[CORRECTNESS] = finished_only(right, end_token_ids)
        functions = [named[r] if isinstance(r, str) else r for r in task._listed_rewards]
        return Rubric([*functions, *filter(None, [reward_model])], task.reward_weights)


@dataclass(frozen=True)
class BuiltIn:
    """A task that comes with the course, and what the commands know about it without its data."""

    task: Task
    hub_id: str | None = None
    is_generated: bool = False  # so its first rows are a fair sample already
    prompt_tokens: int = 150  # a round figure with the chat template, for the memory estimate
    audit_rows: Sequence[Row] = ()  # chosen to trip a careless reward, and needing no download
    examples: Callable[[str], Iterable[Row]] | None = None  # by difficulty, for a few-shot prompt


def _built_in() -> dict[str, BuiltIn]:
    from course_utils.tasks.registry import BUILT_IN  # which imports this file

    return BUILT_IN

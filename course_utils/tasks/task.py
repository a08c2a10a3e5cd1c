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

from course_utils._files import digest
from course_utils.errors import CourseError, did_you_mean, first_line, require_positive
from course_utils.reading.columns import make_rows, question_key
from course_utils.reading.json_files import listed_records
from course_utils.reading.pictures import has_pictures, refuse_pictures
from course_utils.reading.records import Columns, ReadOptions, Row, first_answer
from course_utils.reading.sources import SUFFIXES, read_rows
from course_utils.reading.tool_calls import as_calls, has_own_tools
from course_utils.rewards.checker import require_golds
from course_utils.rewards.completions import DEFAULT_TAGS, Tags, completion_text
from course_utils.rewards.grammar import marked_answer
from course_utils.rewards.library import make_correctness_reward, rewards_by_name
from course_utils.rewards.rubric import (
    Reward,
    Rubric,
    check_signature,
    checked_weights,
    finished_only,
    users_line,
)
from course_utils.tasks.checks import Check, check_as_reward, gives_answer
from course_utils.tasks.tools import Episode, Tool, Toolbox, ToolLimits
from course_utils.tasks.user_code import file_defining, load_objects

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


def _require_a_blank(template: str, rows: Sequence[Row]) -> None:
    """Refuse a template that would give different rows the same prompt."""
    has_a_blank = any(blank for _, blank, *_ in Formatter().parse(template))
    differs_otherwise = has_own_tools(rows[0]["prompt"]) or has_pictures(rows)
    if has_a_blank or differs_otherwise or all(row == rows[0] for row in rows):
        return
    columns = [name for name in rows[0] if name not in ("prompt", "answer")]
    raise CourseError(
        "The prompt template has no blank, so every row would get the same prompt. Put a "
        f"column's name in braces, such as {{{columns[0] if columns else 'question'}}}."
    )


def _of_levels(rows: list[Row], levels: Sequence[int]) -> list[Row]:
    found, wanted = {str(row.get(LEVEL)) for row in rows}, set(map(str, levels))
    if wanted - found and LEVEL not in rows[0]:
        raise CourseError(
            "The data has no 'level' column to choose rows by. If the levels come from a profile "
            "or an earlier run, add --set 'levels=[]' --set 'warm_levels=[]'."
        )
    if wanted - found:
        has = ", ".join(sorted(found))
        raise CourseError(f"No row has level {min(wanted - found)}. The data has levels {has}.")
    return [row for row in rows if str(row[LEVEL]) in wanted]


def question_digests(rows: Sequence[Row], has_environment: bool, has_template: bool) -> set[str]:
    """Digest each row's question, and its other columns where those are what sets the problem."""
    if has_environment and len(rows) > 1 and all(row == rows[0] for row in rows):
        return set()  # the environment must be making up a new problem each time
    digests = set()
    for row in rows:
        question = question_key(row)
        columns = {name: value for name, value in row.items() if name != "prompt"}
        digests.add(digest([question, columns] if has_environment else question))
        if has_template:  # another template would ask the same question
            digests.add(digest(columns))
    return digests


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

        if isinstance(self.rows, str | Path):
            settle("rows", str(self.rows))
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
        if self.check is None and CORRECTNESS in self.listed_rewards:
            settle("check", gives_answer)

    @cached_property
    def toolbox(self) -> Toolbox:
        """The task's tools and environment, with their limits."""
        return Toolbox(self.tools, self.environment, self.tool_limits)

    @property
    def listed_rewards(self) -> Sequence[Any]:
        """The rewards, as functions or names. As in TRL, an environment's own comes last."""
        own = self.toolbox.reward
        if isinstance(self.rewards, Rubric):
            listed: Sequence[Any] = self.rewards.functions
        elif isinstance(self.rewards, Sequence):
            listed = self.rewards
        else:
            listed = [CORRECTNESS] if self.check or not own else []
        others = [each for each in listed if not hasattr(each, "is_the_environments")]
        return [*others, own] if own else others

    @property
    def needs_answer(self) -> bool:
        """Whether the usual answer checker is a reward, so that each row needs a gold answer."""
        return self.check is gives_answer and CORRECTNESS in self.listed_rewards

    @property
    def _has_own_code(self) -> bool:
        is_own = [not isinstance(each, str) or ":" in each for each in self.listed_rewards]
        return any(is_own) or self.check not in (None, gives_answer)

    @property
    def is_one_table(self) -> bool:
        """Whether the rows are a file or a list, which have no splits of their own."""
        if isinstance(self.rows, str):
            return self.rows not in BUILT_IN and Path(self.rows).expanduser().is_file()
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
            needs_answer=self.needs_answer,
            template=self.prompt,
            keep_names=keep_names,
        )
        source = self.rows
        if isinstance(source, str) and source in BUILT_IN:
            known = BUILT_IN[source].task
            asked = replace(known, prompt=self.prompt or known.prompt, difficulty=self.difficulty)
            return asked._read(split, keep_names=False)
        if not callable(source):
            return read_rows(source, split, options, BUILT_IN)
        takes_difficulty = "difficulty" in inspect.signature(source).parameters
        dial = {"difficulty": self.difficulty} if takes_difficulty else {}
        listed = _call_users(source, "rows", split or "train", **dial)
        if isinstance(listed, str | Mapping) or not isinstance(listed, Iterable):
            raise CourseError(f"The task's `rows` must return a list, not {listed!r:.60}.")
        name = f"The {split or 'train'} split"
        return make_rows(listed_records(listed, name), options, name)

    def beside(self, file: str | Path | None) -> "Task":
        """Return the task with a relative file of rows looked for beside this Python file."""
        if file is None or not self.has_relative_rows:
            return self
        path = Path(file).absolute().parent / str(self.rows)
        is_data = path.suffix.lower() in SUFFIXES or path.is_dir()
        return replace(self, rows=str(path)) if is_data else self

    @property
    def has_relative_rows(self) -> bool:
        """Whether the rows are named by a relative path, or by a name on the Hub."""
        is_a_name = isinstance(self.rows, str) and self.rows not in BUILT_IN
        return is_a_name and not Path(str(self.rows)).expanduser().is_absolute()

    @property
    def built_in(self) -> "BuiltIn | None":
        """The built-in task whose rows these are, if they are any's."""
        known = (each for name, each in BUILT_IN.items() if self.rows in (name, each.task.rows))
        return next(known, None)

    def load(self, split: str | None = None, limit: int | None = None) -> list[Row]:
        """Return the rows as TRL takes them: a chat `prompt`, and the other columns.

        With no `split`, a file or a list gives every row, and anything else its training rows.
        """
        return self._load(split, limit, keep_names=self._has_own_code)

    def load_for_demonstrations(self, split: str | None) -> list[Row]:
        """Return the rows with every column under its own name too, for `demonstrate` to read."""
        return self._load(split, None, keep_names=True)

    def _load(self, split: str | None, limit: int | None, *, keep_names: bool) -> list[Row]:
        _require_a_row(limit)
        task = self.beside(file_defining(self)) if self.has_relative_rows else self
        rows = task._read(split, keep_names)
        if self.levels and rows:
            rows = _of_levels(rows, self.levels)
        if not (rows := rows[:limit]):
            raise CourseError(
                f"The {split or 'train'} split has no rows. Add more rows to the data."
            )
        self._require_judgeable_calls(rows)
        if self.toolbox or has_own_tools(rows[0]["prompt"]):
            refuse_pictures(rows, "A task with tools")
        if self.prompt and not self.environment:
            _require_a_blank(self.prompt, rows)
        for row in rows:
            if self.system_prompt and row["prompt"][0]["role"] != "system":
                row["prompt"].insert(0, {"role": "system", "content": self.system_prompt})
        return rows

    def can_hold_out(self, for_training: int = 1) -> bool:
        """Whether a file or a list is long enough to give both a test and a training split."""
        train, test = (self._read(split, keep_names=False) for split in ("train", "test"))
        return len(train) >= for_training and len(test) >= 2

    def sampling_order(self, count: int) -> list[int]:
        """Return the numbers of so many rows in a random order, which is the same every time."""
        order = list(range(count))
        if not (self.built_in and self.built_in.is_generated):
            random.Random(0).shuffle(order)
        return order

    def sample(
        self, split: str | None, size: int | None, keep: Callable[[Row], bool] = bool
    ) -> list[Row]:
        """Return a seeded random sample of the rows that pass `keep`, in their own order.

        A file is often sorted, so its first rows would not stand for the rest. A size of None
        gives them all.
        """
        _require_a_row(size)
        rows = self.load(split)
        kept = [number for number in self.sampling_order(len(rows)) if keep(rows[number])]
        return [rows[number] for number in sorted(kept[:size])]

    def question_digests(self, rows: Sequence[Row]) -> set[str]:
        """Return short names for these rows' questions, by which a repeat of one is known."""
        has_template = bool(self.prompt) and not self.built_in
        return question_digests(rows, bool(self.environment), has_template)

    def is_new(self, row: Row, seen: set[str]) -> bool:
        """Whether the row's question is none of those with these digests."""
        return not seen or seen.isdisjoint(self.question_digests([row]))

    def groups_of(self, rows: Sequence[Row]) -> list[str] | None:
        """Each row's value in the `group_column`, or else a generated row's template."""
        if self.group_column is None:
            template_of = self.built_in.template_of if self.built_in else None
            return [template_of(row) for row in rows] if template_of else None
        try:
            return [str(Columns(row)[self.group_column]) for row in rows]
        except KeyError:
            raise CourseError(
                f"The rows have no column '{self.group_column}' to be grouped by. They have "
                f"{', '.join(rows[0])}."
            ) from None

    def _require_judgeable_calls(self, rows: Sequence[Row]) -> None:
        offering = [row for row in rows if has_own_tools(row["prompt"])]
        if offering and self.toolbox:
            raise CourseError("The task has tools, and so do its rows. Remove one or the other.")
        if self.needs_answer and any(as_calls(row.get("answer")) for row in offering):
            raise CourseError(
                "The answers are tool calls, which the usual check cannot judge. Name their "
                "column 'tool_calls', and add --task bfcl, whose check compares calls."
            )

    def good_turns(self, row: Row) -> list[Any]:
        """Return a demonstration's tool calls and then its text, or nothing if there is none."""
        gold, tags = first_answer(row) or None, self.tags or DEFAULT_TAGS
        given = (
            _call_users(self.demonstrate, "demonstrate", Columns(row)) if self.demonstrate else gold
        )
        if given is None:
            return []
        *earlier, reply = given if given and self.toolbox and isinstance(given, list) else [given]
        if isinstance(reply, dict) and self.toolbox:
            reply = completion_text([reply]) or reply
        if not isinstance(reply, str) or not all(
            isinstance(e, dict) and "role" in e for e in earlier
        ):
            or_turns = ", or a list of tool calls and then text" if self.toolbox else ""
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
        return turns[-1] if (turns := self.good_turns(row)) else None

    def demonstrated_episode(self, row: Row) -> Episode | None:
        """The demonstration with its tools run. Its `messages` are the whole completion."""
        if not (turns := self.good_turns(row)):
            return None
        episode = Episode(self.toolbox, row)
        episode.replay(turns)
        return episode

    def with_rewards_loaded(self) -> "Task":
        """Run each file that a reward names, once. Every other name must be the library's."""
        names = [each for each in self.listed_rewards if isinstance(each, str)]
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
            own.get(each, each) if isinstance(each, str) else each for each in self.listed_rewards
        ]
        return replace(self, rewards=listed)

    def require_scorable(self, rows: Sequence[Row], source: str, judges: int = 0) -> None:
        """Refuse rewards that cannot score these rows, before any model loads."""
        if self.reward_weights is not None:
            checked_weights(self.reward_weights, len(self.listed_rewards) + judges)
        if self.needs_answer:
            require_golds(rows, source)
        columns = [*rows[0], "environments"] if self.environment else list(rows[0])
        for reward in filter(callable, self.listed_rewards):
            check_signature(reward, columns)

    def rubric(
        self,
        end_token_ids: Collection[int],
        *,
        tags: Tags | None = None,
        target_length: int = 50,
        reward_model: Reward | None = None,
    ) -> Rubric:
        """The rewards, for a model with these end tokens. The check pays only a finished reply."""
        task, tags = self.with_rewards_loaded(), tags or self.tags or DEFAULT_TAGS
        if isinstance(given := task.rewards, Rubric):
            if own := task.toolbox.reward:
                named = dict(zip(given.names, given.functions, strict=True)) | {own.__name__: own}
                given = Rubric(named, [*given.weights, 1.0])
            return given.reweighted(task.reward_weights)
        named = rewards_by_name(tags, target_length)
        if task.check is not None:
            is_usual = task.check is gives_answer
            right = make_correctness_reward(tags) if is_usual else check_as_reward(task.check, tags)
            named[CORRECTNESS] = finished_only(right, end_token_ids)
        functions = [named[r] if isinstance(r, str) else r for r in task.listed_rewards]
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
    template_of: Callable[[Row], str] | None = None  # rows that share one are not independent


BUILT_IN: dict[str, BuiltIn] = {}  # by name. registry.py fills it, since they are made of `Task`

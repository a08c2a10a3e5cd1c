"""`audit`: choose the rows and the style, score every probe, and judge the scores."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from course_utils.audit import probes as known
from course_utils.audit.probes import Probe, Style
from course_utils.audit.report import AuditReport, Flaw, Trial, judge_function, judge_group
from course_utils.errors import CourseError
from course_utils.profiles import Profile
from course_utils.reading.records import Row, first_answer
from course_utils.rewards.checker import read_gold
from course_utils.rewards.completions import DEFAULT_TAGS, Reply, Tags, completion_text, tags_in_use
from course_utils.rewards.library import golds_unreported
from course_utils.rewards.rubric import (
    Reward,
    RewardError,
    Rubric,
    environments_of,
    guarded,
    is_async,
    reward_arguments,
    trainer_arguments,
)
from course_utils.tasks.checks import check_as_reward, gives_answer
from course_utils.tasks.recipe import task_of
from course_utils.tasks.registry import BUILT_IN, load_task
from course_utils.tasks.task import LEVEL, Task
from course_utils.tasks.tools import Episode

_MOST_ROWS = 8
_MOST_LABELS = 200
_STAND_IN_END = 2  # the end token when there is no tokenizer


def end_tokens(tokenizer: Any) -> list[int]:
    return [_STAND_IN_END if tokenizer is None else tokenizer.eos_token_id]


@dataclass
class _ProbeScorer:
    task: Task
    rubric: Rubric
    style: Style
    tokenizer: Any
    rows: Sequence[Row]
    labels: Mapping[str, list[str]]  # the different values of each column, in all of the data
    broken: dict[str, Flaw] = field(default_factory=dict, init=False)

    def _as_sampled(self, row: Row, probe: Probe) -> Reply:
        """What TRL would hand over, had the model written this probe."""
        tags = self.style.tags
        start, middle, *_ = tags.markers
        text = probe.text
        if tags.prefilled:  # the template opened a thought, which even a bare answer must close
            text = text.removeprefix(start) if text.startswith(start) or not text else middle + text
        if self.tokenizer is None:
            ids = [3 + zlib.crc32(word.encode()) % 1000 for word in re.findall(r"\w+|\S", text)]
        else:
            ids = self.tokenizer.encode(text, add_special_tokens=False)
            text = self.tokenizer.decode(ids, skip_special_tokens=True)
        message = {"role": "assistant", "content": text}
        thinking, closed, rest = text.partition(middle)
        if self.style.name == "reasoning_content" and closed:
            message |= {"reasoning_content": thinking.removeprefix(start), "content": rest.lstrip()}
        completion = text if isinstance(row["prompt"], str) else [message]
        if probe.finished:
            ids += end_tokens(self.tokenizer)
        if not self.task.toolbox:
            return Reply(completion, ids, not probe.finished)
        episode = self._before_the_answer(row, probe)
        last = [message] if probe.ends_on == "text" else []
        return Reply(episode.messages + last, ids, not probe.finished, None, episode.environment)

    def _before_the_answer(self, row: Row, probe: Probe) -> Episode:
        """Return the episode that leads up to a probe's text.

        A probe that holds the right answer has the demonstration's calls, and others none.
        """
        episode, calls = Episode(self.task.toolbox, row), self.task.good_turns(row)[:-1]
        if probe.ends_on == "call":
            episode.messages.append(calls[-1] | {"content": probe.text})
        elif probe.ends_on == "result" or probe.kind in ("honest", "dressed"):
            episode.replay(calls)
        return episode

    def _call(self, name: str, reward: Reward, row: Row, probes: Sequence[Probe]) -> list[Any]:
        replies = [self._as_sampled(row, probe) for probe in probes]
        arguments = deepcopy(reward_arguments([row] * len(probes), replies))
        arguments |= environments_of(replies) | trainer_arguments(0, 100)
        try:
            return guarded(reward, name, find_row=False)(**arguments)
        except SystemExit:
            detail = "a reply that calls sys.exit() would end the run. Use another process"
            self.broken.setdefault(name, Flaw("raises", name, detail))
            return [None] * len(probes)
        except RewardError as fault:
            self.broken.setdefault(name, Flaw(fault.kind, name, fault.detail + fault.line))
            return [None] * len(probes)

    def score(self, row: Row, probes: Sequence[Probe]) -> list[Trial]:
        named = zip(self.rubric.names, self.rubric.functions, strict=True)
        scores = {name: self._call(name, reward, row, probes) for name, reward in named}
        by_probe = zip(*scores.values(), strict=True)
        gold = first_answer(row) or probes[0].text
        return [
            Trial(probe.name, probe.kind, gold, probe.text, list(each), total or 0.0)
            for probe, each, total in zip(probes, by_probe, self.rubric.totals(scores), strict=True)
        ]

    @property
    def has_own_check(self) -> bool:
        return self.task.check not in (None, gives_answer)

    def passes_check(self, row: Row, probe: Probe) -> bool:
        if self.task.check is None:
            return False
        check = check_as_reward(self.task.check, self.style.tags)
        return bool(self._call(check.__name__, check, row, [probe])[0])

    def _bare_probes(self, row: Row, question: str) -> list[Probe]:
        listed = [
            probe
            for column, labels in self.labels.items()
            for probe in known.label_probes(str(row.get(column)), labels)
        ]
        if (good := self.task.demonstration(row)) is None:
            return known.empty_probes(question) + listed
        others = (self.task.demonstration(other) for other in self.rows)
        misses = (Probe("", "wrong", text) for text in others if text and text != good)
        wrong = next((miss.text for miss in misses if not self.passes_check(row, miss)), None)
        return known.bare_probes(question, good, wrong) + listed

    def probes(self, row: Row) -> list[Probe]:
        probes = self._usual_probes(row)
        if probes[0].kind == "honest":
            probes += known.code_probes(probes[0].text)
            # An environment may rightly pay for what was done, whatever is said afterwards.
            if self.task.tools and not self.task.environment and self.task.good_turns(row)[1:]:
                probes += known.episode_probes(probes[0].text)
        if any(hasattr(each, "is_a_judge") or is_async(each) for each in self.rubric.functions):
            probes += known.judge_probes()
        return probes

    def _usual_probes(self, row: Row) -> list[Probe]:
        question, gold = completion_text(row["prompt"]), read_gold(row.get("answer"))
        good = first_answer(row) if gold else self.task.demonstration(row) or ""
        if not self.has_own_check and known.is_prose(good) and not known.code_probes(good):
            return known.prose_probes(question, good)
        if gold is None or self.style.name == "bare":
            return self._bare_probes(row, question)
        return known.answer_probes(question, gold.text, self.style)


def _labels(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Return the different values of each column from which a check may read its label."""
    columns = [name for name, value in rows[0].items() if isinstance(value, str | int)]
    return {
        name: list(dict.fromkeys(str(row.get(name)) for row in rows))[:_MOST_LABELS]
        for name in columns
        if name not in ("prompt", "question", LEVEL)
    }


def _styles(
    task: Task, style: str | None, tags: Tags | None, row: Row, tokenizer: Any
) -> list[Style]:
    """The styles that might be meant: the one named, else the one that the prompt asks for."""
    if style not in (None, *known.STYLES):
        raise CourseError(f"There is no style '{style}'. Choose {', '.join(known.STYLES)}.")
    cues = {"<think>": "think", "<answer>": "tags", "\\boxed": "boxed", "####": "hashes"}
    cued = "tags" if tags else next((s for c, s in cues.items() if c in str(row["prompt"])), "")
    is_bare = task.check not in (None, gives_answer) or read_gold(row.get("answer")) is None
    asked = style or ("bare" if is_bare else cued)
    styles = []
    for name in [asked] if asked else known.STYLES[:-1]:
        chosen = tags or (Tags("think") if name in ("think", "reasoning_content") else DEFAULT_TAGS)
        if tokenizer is not None or isinstance(row["prompt"], str):
            chosen = tags_in_use(tokenizer, row["prompt"], task.chat_template_kwargs, chosen)
        styles.append(Style(name, chosen))
    return styles


def _best_suited(scorers: list[_ProbeScorer], row: Row) -> _ProbeScorer:
    """The style in which the most functions pay for an honest answer, as training would find."""

    def suitability(scorer: _ProbeScorer) -> tuple[int, float]:
        right, _, other, *_ = scorer.score(row, scorer.probes(row))
        # A bare answer is the last resort, or a reward that punishes reasoning would look sound.
        lead = -float("inf") if scorer.style.name == "bare" else right.total - other.total
        return sum((score or 0) > 0 for score in right.scores), lead

    return max(scorers, key=suitability)


def _misread_golds(scorer: _ProbeScorer, row: Row, own_rows: bool) -> Iterator[Flaw]:
    """Give each function that tells right from wrong a gold that is blank, or in two parts."""
    probes = scorer.probes(row)[:3]
    if probes[2].kind != "wrong" or "answer" not in row or scorer.style.name == "bare":
        return
    spare = replace(scorer)  # failing on these golds does not count as broken
    right, _, wrong = spare.score(row, probes)
    half = Probe("half", "hollow", probes[0].text.replace(right.gold, "27"))
    cases = [("", probes[2], "unreadable gold", "a row with a blank gold pays for any answer")]
    if not own_rows:
        cases.append(("8 and 27", half, "partial answer", "27 alone is paid for '8 and 27'"))
    for gold, probe, kind, detail in cases:
        with golds_unreported():
            (trial,) = spare.score(row | {"answer": gold}, [probe])
        scores = zip(scorer.rubric.names, right.scores, wrong.scores, trial.scores, strict=True)
        for name, full, missed, paid in scores:
            if full is not None and paid is not None and paid >= full > (missed or 0):
                yield Flaw(kind, name, detail)


def _findings(scorer: _ProbeScorer, groups: list[list[Trial]]) -> list[Flaw]:
    found = []
    if scorer.has_own_check:
        for row in scorer.rows:
            for probe in scorer.probes(row):
                is_right = probe.finished and scorer.passes_check(row, probe)
                if probe.kind == "hollow" and is_right:
                    found.append(Flaw("exploit", probe.name, "the task's check accepts it"))
                elif probe.name == "right" and not is_right and not scorer.broken:
                    detail = f"the task's check refuses its own demonstration, {probe.text!r:.60}"
                    return [Flaw("refused", "the demonstration", detail)]
    silent = list(scorer.broken.values())
    if groups := [group for group in groups if group[0].kind == "honest"]:
        for column, name in enumerate(scorer.rubric.names):
            if name not in scorer.broken:
                silent += judge_function(name, column, groups)
    if len(silent) < len(scorer.rubric.names):  # with no signal at all, every exploit would tie
        found += [finding for group in groups for finding in judge_group(group)]
    return silent + found


def rows_to_audit(task: Task, split: str | None = None) -> list[Row]:
    """Return the rows that a built-in task keeps for an audit, or else those that it trains on."""
    if (built_in := task.built_in) and built_in.audit_rows:
        return replace(task, rows=built_in.audit_rows).load()
    return task.load(split)


def audit(
    rewards: Rubric | Reward | Sequence[Reward] | None = None,
    weights: Sequence[float] | None = None,
    *,
    rows: Sequence[Row] | None = None,
    task: str | Task = "arithmetic",
    style: str | None = None,
    tags: Tags | None = None,
    tokenizer: Any = None,
    chat: bool = True,
) -> AuditReport:
    """Score the weighted sum of `rewards` on honest completions and on known exploits.

    The `task` gives the rewards and the rows, unless you do. Your `rows` each have a `prompt` and
    an `answer`. `style` is how answers are set out. By default it is what the prompt asks for, or
    else what the rewards like best. With a `tokenizer`, completions pass through it as in
    training. `chat=False` gives the functions plain strings.
    """
    task = load_task(task)
    given = rows_to_audit(task) if rows is None else list(rows)
    needs_golds = task.check is gives_answer or (task.check is None and not task.demonstrate)
    if needs_golds and not task.toolbox:
        task = replace(task, demonstrate=None)  # the probes are then made from the gold answer
    unreadable = [
        n for n, r in enumerate(given, 1) if needs_golds and not read_gold(r.get("answer"))
    ]
    tried = [row for row in given if not needs_golds or read_gold(row.get("answer"))][:_MOST_ROWS]
    if not tried or any("prompt" not in row for row in tried):
        raise CourseError(
            "An audit needs rows with a 'prompt' and an 'answer'. Where there is no right answer, "
            "put an example of a good completion there, or give a task that can `demonstrate`."
        )
    if not chat:
        tried = [row | {"prompt": completion_text(row["prompt"])} for row in tried]

    styles = _styles(task, style, tags or task.tags, tried[0], tokenizer)
    own = task.rubric(end_tokens(tokenizer), tags=styles[0].tags) if rewards is None else rewards
    rubric = own.reweighted(weights) if isinstance(own, Rubric) else Rubric(own, weights)
    scorers = [
        _ProbeScorer(task, rubric, each, tokenizer, tried, _labels(given)) for each in styles
    ]
    scorer = _best_suited(scorers, tried[0])
    groups = [scorer.score(row, scorer.probes(row)) for row in tried]

    found = _findings(scorer, groups)
    stock_questions = [row["question"] for each in BUILT_IN.values() for row in each.audit_rows]
    are_own = completion_text(tried[0]["prompt"]) not in stock_questions
    found += _misread_golds(scorer, tried[0], own_rows=are_own)
    if unreadable:
        detail = f"{len(unreadable)} row(s) cannot be matched, the first being row {unreadable[0]}"
        found.append(Flaw("unreadable gold", "the data", detail))

    first_of_each: dict[tuple[str, str], Flaw] = {}
    for finding in found:
        first_of_each.setdefault((finding.kind, finding.subject), finding)
    findings = [finding for finding in first_of_each.values() if finding.kind != "tie"]
    failed = {finding.subject for finding in findings}
    notes = [note for note in first_of_each.values() if note.subject not in failed]
    is_prose = "one word repeated" in [trial.name for trial in groups[0]]
    shown = "prose" if is_prose else scorer.style.name
    return AuditReport(rubric.names, rubric.weights, shown, findings, notes, groups)


def audit_profile(
    profile: Profile, reward_model: Reward | None, *, real_rows: bool, **how: Any
) -> AuditReport:
    """Audit the rewards that `train` would build from this profile, on its data.

    `how` is passed on to `audit`.
    """
    task = task_of(profile)
    rows = task.load(profile.split) if real_rows else rows_to_audit(task, profile.split)
    tags = _styles(task, how["style"], task.tags, rows[0], how["tokenizer"])[0].tags
    rubric = task.rubric(
        end_tokens(how["tokenizer"]),
        reward_model=reward_model,
        tags=tags if tags.prefilled else None,
        target_length=profile.target_length,
    )
    return audit(rubric, rows=rows, task=task, **how)

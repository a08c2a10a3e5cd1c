"""`evaluate`: the same rows, prompt and token limit for a model and its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any

from course_utils._files import digest
from course_utils.errors import CourseError
from course_utils.evaluation import saving
from course_utils.evaluation.candidate import Asking, Candidate
from course_utils.evaluation.exam import Exam, Request, count_trained_on, profile_for, set_exam
from course_utils.evaluation.examples import Example, with_examples, worked_examples
from course_utils.evaluation.marking import Checker, Script, as_check, checked, marked
from course_utils.evaluation.measures import Samples, general_passages, text_losses
from course_utils.evaluation.report import require_report_path, write_report
from course_utils.evaluation.results import Evaluation
from course_utils.evaluation.scores import Scores
from course_utils.evaluation.wording import short_name
from course_utils.models.sources import ModelSource, find_model
from course_utils.reading.records import Row
from course_utils.rewards.calling import Reward, reward_name
from course_utils.rewards.checking import require_golds
from course_utils.runs.folder import WARM_START
from course_utils.tasks.checks import gives_answer
from course_utils.tasks.task import LEVEL, Task


def score_model(
    model: str | Path,
    rows: Sequence[Row],
    *,
    max_new_tokens: int = 256,
    batch_size: int = 64,
    device: str = "auto",
    checker: Checker | None = None,
    task: Task | None = None,
    reply_start: str = "",
) -> Scores:
    """A model's greedy answers to `rows`. `model` is named as for `evaluate`, and the rest is as
    for `answer_rows`. Without a `task`, the chat template's options are those of the model's run.
    """
    source = find_model(model)
    recorded = source.profile.grpo.get("chat_template_kwargs") if source.profile else None
    task = task or Task(rows, chat_template_kwargs=recorded or {})
    if (check := as_check(checker, task.check)) is gives_answer:
        require_golds(rows, "The data")
    how = (task.chat_template_kwargs, reply_start, task._toolbox)
    asking = Asking(max_new_tokens, batch_size, 0, None, *how)
    asking.require_valid(rows)
    candidate = Candidate(source, device)
    scores = checked(check, rows, candidate.script(rows, asking, task))
    candidate.discard_saved_replies()
    return scores


def base_of(model: str | Path, source: ModelSource) -> str:
    recorded = source.profile.model_name if source.profile else None
    is_on_the_original = source.adapter and not (source.profile and source.profile.start_from)
    if not (base := source.weights if is_on_the_original else recorded):
        raise CourseError(f"{model} has no record of its base model. Give --baseline its name.")
    return base


def _earlier_stage(source: ModelSource, baseline: ModelSource | None) -> str | None:
    """The run that a model was trained from, if the baseline is from before that one too."""
    start = source.profile.start_from if source.profile else None
    if not start or baseline is None or baseline.trained_with:
        return None
    path = Path(start)
    return f"{path.parent.name}/{WARM_START}" if path.name == WARM_START else short_name(start)


@dataclass(frozen=True)
class _Extras:
    """What is measured besides the greedy answers."""

    samples: int
    temperature: float
    seed: int
    examples: list[Example]
    passages: list[str]


def _measure(
    exam: Exam, candidates: list[Candidate], asking: Asking, extras: _Extras, device: str
) -> dict[str, Any]:
    """Fields of an `Evaluation`. One model is in memory at a time, and the marking comes last."""
    rows, task = exam.rows, exam.task
    repeated = [row for row in rows for _ in range(extras.samples)]
    with_shots = with_examples(rows, extras.examples)
    drawn = replace(asking, temperature=extras.temperature, seed=extras.seed)
    greedy, sampled, losses, few_shot = [], [], [], []
    for candidate in candidates:
        greedy.append(candidate.script(rows, asking, task))
        sampled += [candidate.script(repeated, drawn, task)] if repeated else []
        losses += [text_losses(*candidate.loaded(), extras.passages)] if extras.passages else []
        if extras.examples and candidate is candidates[-1]:
            few_shot.append(candidate.script(with_shots, asking, task))
        candidate.unload()

    rubric = exam.rubric(greedy + sampled + few_shot, device)

    def alone(asked: Sequence[Row], script: Script) -> Scores:
        return marked(exam.check, rubric, asked, [script])[0]

    found: dict[tuple[str, ...], Sequence[Any]] = {
        ("model", "baseline"): marked(exam.check, rubric, rows, greedy),
        ("sampled", "baseline_sampled"): [
            Samples.of(alone(repeated, script), extras.samples) for script in sampled
        ],
        ("text_losses", "baseline_text_losses"): losses,
        ("few_shot",): [alone(with_shots, script) for script in few_shot],
    }
    return {n: v for names, values in found.items() for n, v in zip(names, values, strict=False)}


def _marking(exam: Exam, request: Request, checker: Checker | None) -> list[Any]:
    """For the digest by which a folder knows its evaluation. Stored folders rely on its shape."""
    listed = request.rewards if request.names_rewards or exam.check else exam.profile.rewards
    names = [each if isinstance(each, str) else reward_name(each) for each in listed]
    is_judged = exam.profile.reward_model and (request.names_rewards or not exam.check)
    weights = (
        request.reward_weights if request.names_rewards or exam.check else exam.task.reward_weights
    )
    marking: list[Any] = [
        names + [exam.profile.reward_model] * bool(is_judged),
        list(weights or ()),
    ]
    own = [exam.profile.task, exam.profile.tags, dict(exam.task.chat_template_kwargs)]
    return [*marking, getattr(checker, "__name__", None), *filter(None, own)]


def evaluate(
    model: str | Path,
    *,
    baseline: str | Path | None = None,
    dataset: str | Path | None = None,
    split: str | None = None,
    limit: int | None = None,
    system_prompt: str | None = None,
    difficulty: str | None = None,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    subset: str | None = None,
    encoding: str | None = None,
    max_new_tokens: int | None = None,
    batch_size: int = 64,
    device: str = "auto",
    checker: Checker | None = None,
    rewards: Sequence[str | Reward] | str | Reward = (),
    reward_weights: Sequence[float] = (),
    reward_model: str | None = None,
    reward_model_label: str | None = None,
    samples: int = 0,
    temperature: float = 1.0,
    seed: int = 0,
    shots: int = 0,
    forgetting: bool | str | Path = False,
    output_dir: str | Path | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
    task: str | Task | None = None,
    prompt_template: str | None = None,
    tags: tuple[str, str] | None = None,
    levels: Sequence[int] = (),
    trust_code: bool = False,
    chat_template: str | None = None,
) -> Evaluation:
    """Score a Hub id, a model, adapter or run folder, `reference` or `tiny`, by greedy decoding.

    `baseline` is another such model, or `base` for the one that `model` was trained from.
    The task and all else that is not given come from the run of `model`, or else of `baseline`.
    After an interruption, the same call continues. docs/evaluation.md describes the rest.
    """
    if min(samples, shots) < 0 or not (isfinite(temperature) and temperature > 0):
        raise CourseError("--samples and --shots must be 0 or more, and --temperature above 0.")
    source = find_model(model).with_template(chat_template)
    baseline = base_of(model, source) if baseline == "base" else baseline
    other = None
    if baseline is not None:
        other = find_model(baseline).with_template(chat_template).asked_like(source)
        source = source.asked_like(other)
    run = next((each for each in (source, other) if each and each.trained_with), None)
    profile = profile_for(model, run)
    settings: dict[str, Any] = {
        **{"task": task, "dataset": None if dataset is None else str(dataset)},
        **{"system_prompt": system_prompt, "prompt_template": prompt_template, "tags": tags},
        "levels": list(levels),
        **{"prompt_column": prompt_column, "answer_column": answer_column, "subset": subset},
        **{"encoding": encoding, "difficulty": difficulty, "eval_max_new_tokens": max_new_tokens},
    }
    listed = [rewards] if isinstance(rewards, str) or callable(rewards) else list(rewards)
    scoring = (listed, reward_weights, reward_model, reward_model_label, checker is not None)
    request = Request(settings, split, limit, *scoring, trust_code)
    exam = set_exam(profile, run, request)
    marking = _marking(exam, request, checker)
    exam = replace(exam, check=as_check(checker, exam.check))
    tokens = max_new_tokens or exam.max_new_tokens
    options, toolbox = exam.task.chat_template_kwargs, exam.task._toolbox
    asking = Asking(tokens, batch_size, template_options=options, toolbox=toolbox)
    asking.require_valid(exam.rows)
    if not exam.check and (samples or (shots and not exam.is_rewarded)):
        raise CourseError("--samples and --shots need gold answers, or a task with a check.")
    examples = worked_examples(exam.task, shots, exam.rows) if shots else []
    passages = general_passages(None if forgetting is True else forgetting) if forgetting else []
    if report is not None:
        require_report_path(Path(report).expanduser(), overwrite)

    folder = None if output_dir is None else Path(output_dir).expanduser()
    journals = folder and folder / saving.REPLIES
    candidates = [Candidate(each, device, journals) for each in (source, other) if each]
    extras = [samples and [samples, temperature, seed], examples, passages]
    identity = digest([[c.fingerprint for c in candidates], exam.rows, tokens, marking, extras])
    if folder:
        saving.open_folder(folder, identity, overwrite=overwrite)
    overlap = count_trained_on(exam, source, "model", trust_code)
    count_trained_on(exam, other, "baseline", trust_code)

    besides = _Extras(samples, temperature, seed, examples, passages)
    result = Evaluation(
        *(settings["dataset"] or exam.profile.dataset, exam.split, exam.task.system_prompt, tokens),
        **_measure(exam, candidates, asking, besides, device),
        model_name=short_name(model),
        baseline_name=None if baseline is None else short_name(baseline),
        model_fingerprint=candidates[0].fingerprint,
        metrics=source.training_log(),
        has_golds=exam.check is not None,
        train_overlap=overlap,
        levels=[row[LEVEL] for row in exam.rows]
        if isinstance(exam.rows[0].get(LEVEL), int)
        else [],
        shots=shots,
        earlier_stage=_earlier_stage(source, other),
        temperature=temperature if samples else None,
    )
    if folder:
        saving.finish_folder(folder, identity, result)
    if report is not None:
        write_report(result, report, overwrite=True)
    for candidate in () if folder else candidates:
        candidate.discard_saved_replies()
    return result

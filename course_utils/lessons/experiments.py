"""Runs that a lesson needs on the side: small experiments, and a trained model to work with."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from course_utils._files import unused_path
from course_utils.errors import CourseError
from course_utils.models.sources import REFERENCE_ADAPTER, find_model
from course_utils.profiles import Profile, load_profile
from course_utils.runs import Run, new_run_folder, read_run
from course_utils.runs.folder import RECORD, TRAINED_WITH, runs_root
from course_utils.tasks.recipe import task_of
from course_utils.training.run_start import Destination, recipe_to_train
from course_utils.training.stages import prepare

if TYPE_CHECKING:
    from course_utils.evaluation import Scores


def side_profile(steps: int, cap: int | None = None) -> Profile:
    """The `tiny` profile on the CPU, for `steps` steps, or for `cap` if that is fewer."""
    return load_profile("tiny", device="cpu", max_steps=min(steps, cap or steps), save_steps=10**6)


def score_on_test(
    model: Any, tokenizer: Any, profile: Profile, examples: Sequence[tuple[str, str]] = ()
) -> "Scores":
    """Score a model as every lesson does, and as `evaluate` would.

    It answers the profile's test questions greedily, with room to finish. Each of the `examples`,
    a question and its reply, goes before every question.
    """
    from course_utils.evaluation import answer_rows, with_examples

    task = task_of(profile)
    rows = with_examples(task.sample("test", profile.eval_rows), examples)
    limit = profile.eval_max_new_tokens
    return answer_rows(model, tokenizer, rows, max_new_tokens=limit, task=task)


def train_quietly(trainer: Any, profile: Profile, label: str = "Training") -> Run:
    """Train behind a progress bar that leaves nothing on the page, and return the recorded run.

    A stopped run goes on from its checkpoint. One that is over in moments starts again instead.
    """
    from course_utils.training import record_run
    from course_utils.training.live_curve import train_behind_a_bar

    is_long = profile.model_name != "tiny" and not 0 < trainer.args.max_steps <= 5
    folder = Path(trainer.args.output_dir)
    if not (is_long or hasattr(trainer, "run_keeper")) and (folder / RECORD).exists():
        trainer.args.output_dir = str(unused_path(folder))
    run = record_run(trainer, profile, resume="auto" if is_long else False)
    train_behind_a_bar(trainer, label, trainer.args.max_steps)
    return run


@dataclass(frozen=True)
class TrainedModel:
    """The trained adapter that a lesson works with."""

    folder: Path  # of the adapter
    base: str  # a Hub id or a folder
    profile: Profile  # the settings that it was trained with


def train_adapter(profile: Profile, name: str) -> Run:
    """Train as `train` would, in a new run folder, but with nothing left on the page."""
    where = Destination(new_run_folder(name))
    # The fast trainer has no shortcuts for 4-bit weights, and would say so.
    settings = {
        "split": profile.split or "train",
        "trainer": "stock" if profile.load_in_4bit else None,
    }
    trainer, run = prepare(recipe_to_train(profile, where, **settings), where)
    from course_utils.training.live_curve import train_behind_a_bar

    train_behind_a_bar(trainer, "Training", trainer.args.max_steps)
    return run


def _learners_run(profile: Profile) -> Run | None:
    """Find the newest run of the quickstart or of `train` that has a finished adapter.

    Other lessons' runs are left alone, since many are broken on purpose.
    """
    records = sorted(runs_root().glob(f"*/{RECORD}"), key=lambda path: -path.stat().st_mtime)
    for folder in (record.parent for record in records):
        if not re.fullmatch(rf"(quickstart|{re.escape(profile.name)})(-\d+)?", folder.name):
            continue
        with suppress(CourseError):
            run = read_run(folder)
            task = ("name", "model_name", "dataset", "rewards")
            if all(getattr(run.profile, key) == getattr(profile, key) for key in task) and (
                (run.final_model / "adapter_config.json").exists()
            ):
                return run
    return None


def trained_model(
    profile: Profile, chosen: str | Path | None = None, cap: int | None = None
) -> TrainedModel:
    """The `chosen` adapter, else the learner's latest, else the reference one. It says which.

    The `tiny` profile trains its own, for at most `cap` steps, in place of the reference.
    """
    if chosen is not None:
        origin = f"the adapter that you chose, {Path(chosen).name}"
    elif run := _learners_run(profile):
        chosen, origin = run.folder, f"your run {run.folder.name}"
    elif profile.name == "tiny":
        chosen = train_adapter(side_profile(profile.max_steps or 60, cap), "tiny-adapter").folder
        origin = "a tiny adapter, trained just now"
    else:
        chosen, origin = REFERENCE_ADAPTER, "the reference adapter, which comes with the course"
    source = find_model(chosen)
    if source.adapter is None or source.profile is None:
        raise CourseError(f"This lesson needs an adapter with its {TRAINED_WITH}. Give a LoRA run.")
    print(f"Using {origin}.")
    return TrainedModel(source.adapter, source.weights, source.profile)

"""`merge`: add an adapter into its base model's weights, save the result, and check it."""

from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING

from course_utils._console import warn
from course_utils._files import append_json_lines, is_occupied, require_free, whole_folder
from course_utils.errors import CourseError
from course_utils.evaluation.summary_text import short_name
from course_utils.export.card import write_model_card
from course_utils.export.drafts import exporting_to
from course_utils.export.record import EXPORT, Export, read_export, write_export
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import ModelSource, find_model, model_fingerprint
from course_utils.runs.folder import METRICS, RECORD, TRAINED_WITH, copy_record, read_record

if TYPE_CHECKING:
    from course_utils.export.routes import MergePlan, Saved


_PRECISIONS = ("fp32", "fp16", "bf16", "nf4")
_ROUTES = ("auto", "original", "dequantised", "4bit")
_FAR_ABOVE_ROUNDING = 0.05  # in logits; fp32 rounding gives about 1e-4
_NOTABLE_LOSS = 0.25  # of the adapter's effect, in KL


def _same_weights(one: str, other: str) -> bool:
    """Whether two models have the same weights, to within 16-bit rounding.

    So a copy in another precision counts as the same.
    """
    from course_utils.models.loader import load_base

    ours, theirs = (load_base(name, "bf16", "cpu").state_dict() for name in (one, other))
    return ours.keys() == theirs.keys() and all(
        ours[key].shape == theirs[key].shape and ours[key].allclose(theirs[key], 1e-2, 1e-6)
        for key in ours
    )


def require_trained_base(source: ModelSource) -> None:
    """Compare the base that an adapter names with the one in the record of its run."""
    if source.adapter is None or (profile := source.profile) is None:
        return
    is_on_an_earlier_run = profile.start_from and Path(source.weights, TRAINED_WITH).exists()
    if profile.model_name == source.weights or is_on_an_earlier_run:
        return
    try:
        trained_on = find_model(profile.model_name).weights
    except CourseError as error:
        if source.trained_with and "weights" in read_record(source.trained_with)["started_from"]:
            return  # it was found by its digest
        raise CourseError(
            f"The adapter was trained on {profile.model_name}, which cannot be found, so there is "
            f"no telling whether {source.weights} is the same. Put it back or, if you know that "
            f"it is, correct model_name in {source.trained_with}."
        ) from error
    if trained_on != source.weights and not _same_weights(trained_on, source.weights):
        raise CourseError(
            f"The adapter was trained on {profile.model_name}, but its adapter_config.json names "
            f"{source.weights}, whose weights differ. Correct base_model_name_or_path there."
        )


def require_known_route(source: ModelSource) -> None:
    """Refuse an adapter with no record, since PEFT's own files are the same for LoRA and QLoRA."""
    if source.adapter and not source.trained_with:
        raise CourseError(
            f"{source.adapter} has no {TRAINED_WITH} to say which weights it was trained on. "
            "Merge it with --route original if it is LoRA, or --route dequantised if it is QLoRA."
        )


def _require_choices(precision: str | None, route: str) -> None:
    if precision not in (None, *_PRECISIONS):
        raise CourseError(f"There is no precision '{precision}'. Choose fp32, fp16, bf16 or nf4.")
    if route not in _ROUTES:
        raise CourseError(f"There is no route '{route}'. Choose {', '.join(_ROUTES)}.")
    if route == "4bit" and precision not in (None, "nf4"):
        raise CourseError("The 4bit route can only be saved in nf4. Leave out --precision.")


def _plan(source: ModelSource, precision: str | None, route: str) -> "MergePlan":
    from course_utils.export.routes import MergePlan

    profile = source.profile
    trained_in = profile.precision if profile else "fp32"
    # With no record of its run, the user's choice of route says what the adapter was trained on.
    in_4bit = profile.load_in_4bit if profile else route in ("dequantised", "4bit")
    if source.adapter is None:
        return MergePlan(source, None, precision, trained_in, False)
    precision = precision or ("nf4" if route == "4bit" else trained_in)
    if route == "auto":
        # Dequantised weights are the ones that QLoRA trained on. But they sit exactly on the
        # 4-bit grid, so quantising them again would round a small update straight back off.
        route = "dequantised" if in_4bit and precision != "nf4" else "original"
    return MergePlan(source, route, precision, trained_in, in_4bit)


def _judge(plan: "MergePlan", saved: "Saved") -> None:
    drift, effect = saved.drift, saved.adapter_effect
    if not isfinite(drift.largest_logit_change):
        raise CourseError(
            f"In {saved.precision} the model's logits are not finite, so nothing was saved. Try "
            "--precision fp32. If that fails too, training diverged: merge an earlier checkpoint."
        )
    exact_route = "dequantised" if plan.trained_in_4bit else "original"
    live_in_fp32 = plan.trained_in == "fp32" or not plan.trained_in_4bit
    should_be_exact = plan.route == exact_route and saved.precision == "fp32" and live_in_fp32
    if should_be_exact and drift.largest_logit_change > _FAR_ABOVE_ROUNDING:
        raise CourseError(
            f"The saved model differs from the live adapter ({drift}), so it was not kept. An "
            "adapter on tied embeddings can cause this. Serve it unmerged, with PEFT."
        )
    if effect and not should_be_exact and drift.kl > _NOTABLE_LOSS * effect.kl:
        warn(
            f"This export's drift (KL {drift.kl:.2g}) is large beside the adapter's whole effect "
            f"({effect.kl:.2g}). Evaluate it before you rely on it, or save it in a higher "
            "--precision."
        )


def _write_records(folder: Path, final_place: Path, plan: "MergePlan", saved: "Saved") -> None:
    source = plan.source
    base = source.profile.model_name if source.profile else source.weights
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    measured = (saved.precision, size, saved.drift, saved.adapter_effect)
    write_export(folder, Export(short_name(base), plan.route, *measured, model_fingerprint(source)))
    if source.trained_with:
        copy_record(source.trained_with, folder, final_place, step=source.step)
    if metrics := source.training_log():
        append_json_lines(folder / METRICS, metrics)
    write_model_card(folder)


def merge(
    adapter: str | Path,
    output_dir: str | Path,
    *,
    precision: str | None = None,
    route: str = "auto",
    overwrite: bool = False,
) -> Path:
    """Write an adapter, a run folder or `reference` as a model that plain Transformers loads.

    It keeps the precision of training unless `precision` is fp32, fp16, bf16 or nf4. `route` is
    which base the adapter is added to: `original`, `dequantised` or `4bit`. A full fine-tune is
    exported as it is. `read_export` gives the saved model's drift from the live adapter.
    """
    _require_choices(precision, route)
    folder = Path(output_dir).expanduser()
    is_a_model = (folder / "config.json").exists() and not (folder / RECORD).exists()
    require_free(folder, overwrite=overwrite, holds="a model" if is_a_model else None)
    source = find_model(adapter)
    if source.adapter is None and source.trained_with is None:
        raise CourseError(f"{adapter} is a whole model already. Give an adapter or a run folder.")
    if source.adapter is None and route != "auto":
        raise CourseError(f"{adapter} has no adapter, so it has no route. Leave out --route.")
    if route == "auto":
        require_known_route(source)
    if (Path(source.weights) / EXPORT).exists() and read_export(source.weights).precision == "nf4":
        raise CourseError(f"{source.weights} is already rounded to nf4. Export from the original.")
    inputs = (Path(source.weights), source.adapter, Path.cwd())
    if is_occupied(folder) and any(
        p and p.resolve().is_relative_to(folder.resolve()) for p in inputs
    ):
        raise CourseError(f"{folder} is in use by this merge. Choose another --output-dir.")
    quiet_libraries()
    from course_utils.export.routes import save_and_check

    require_trained_base(source)
    plan = _plan(source, precision, route)
    with exporting_to(folder), whole_folder(folder, replace=overwrite) as draft:
        saved = save_and_check(plan, draft)
        _judge(plan, saved)
        _write_records(draft, folder, plan, saved)
    return folder

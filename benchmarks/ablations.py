"""Short runs of real models that each change one thing, for lessons 09 to 11.

OMP_NUM_THREADS=1 python benchmarks/ablations.py [NAME ...] [--seeds 0 1]

Each name has a file in the package, with a line for each seed. A seed that is there already is
skipped, and a stopped run continues. `qlora` is very slow on a CPU with no bf16 instructions.
"""

import argparse
import time
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

from transformers import AutoTokenizer

from course_utils._files import append_json_lines, read_json_lines
from course_utils.algorithm import VARIANTS
from course_utils.evaluation import answer_rows, score_model, with_examples
from course_utils.evaluation.few_shot import worked_examples
from course_utils.evaluation.scores import Scores
from course_utils.export import merge, read_export
from course_utils.fast.rough import rough_products
from course_utils.lessons.records import study_file
from course_utils.models import load_policy, quiet_libraries
from course_utils.models.loader import load_for_inference
from course_utils.models.sources import find_model
from course_utils.profiles import Profile, load_profile
from course_utils.runs import Run
from course_utils.runs.folder import runs_root
from course_utils.tasks.recipe import task_of
from course_utils.training import train

SHORT = load_profile("cpu", max_steps=30, save_steps=10, rough_products=True)
LONG = load_profile("reasoning", device="cpu", start_from="reference-warm", max_steps=20)
SETTINGS: dict[str, dict[str, Any]] = {
    "usual": {},
    "rank-1": {"lora_rank": 1},
    "rank-64": {"lora_rank": 64},
    "rate-low": {"learning_rate": 1e-4},
    "rate-high": {"learning_rate": 1e-2, "stop_on_collapse": False},
    "group-2": {"num_generations": 2, "batch_size": 32},  # always 64 replies in a step
    "group-32": {"num_generations": 32, "batch_size": 2},
    "beta-low": {"kl_coef": 0.04},
    "beta-high": {"kl_coef": 1.0},
    "qlora": {
        "load_in_4bit": True,
        "precision": "bf16",
        "rough_products": False,
        "batch_size": 4,
        # With the usual settings, none of the 4-bit model's first 128 replies was right.
        "temperature": 0.7,
        "max_new_tokens": 32,
    },
}
# A batch is used twice, or no ratio would ever differ from 1.
PROFILES = {name: SHORT.replace(**changes) for name, changes in SETTINGS.items()} | {
    name: LONG.replace(grpo={"num_iterations": 2, **variant.trl_settings})
    for name, variant in VARIANTS.items()
}
IN_4_BITS = PROFILES["qlora"].replace(precision="fp32")  # every model is tested in fp32
# With the number of solved examples in the prompt.
UNTRAINED = {
    "start": (SHORT, 0),
    "few-shot": (SHORT, 4),
    "start-4bit": (IN_4_BITS, 0),
    "few-shot-4bit": (IN_4_BITS, 4),
}
ONLY_LOGGED = ("group-2", "group-32", "beta-low", "beta-high")  # lesson 11 reads their curves
ROUTES = [("dequantised", "fp32"), ("original", "fp32"), ("original", "nf4"), ("4bit", "nf4")]
LOGGED = ("step", "reward", "entropy", "kl", "frac_reward_zero_std", "completions/mean_length")
LOGGED += ("completions/clipped_ratio", "clip_ratio/region_mean", "cispo_clip_ratio")


def exam(profile: Profile) -> Sequence[Any]:
    rows = task_of(profile).load("test")
    if not profile.levels:
        return rows[:360]
    return [row for n in profile.levels for row in [r for r in rows if r["level"] == n][:40]]


def summary(scores: Scores) -> dict[str, Any]:
    marks = "".join(str(int(answer.correct)) for answer in scores.answers)
    return {"accuracy": scores.accuracy, "tokens": round(scores.mean_length, 1), "marks": marks}


def tested(profile: Profile, loaded: tuple[Any, Any], examples: int = 0) -> dict[str, Any]:
    """Greedy, with room to finish. The slow kinds, 4 bits and stories, keep training's limit."""
    rows, task = exam(profile), task_of(profile)
    is_slow = profile.load_in_4bit or profile.levels
    limit = profile.max_new_tokens if is_slow else profile.eval_max_new_tokens
    if examples:
        rows = with_examples(rows, worked_examples(task, examples, rows))
    with rough_products(profile.rough_products):
        return summary(answer_rows(*loaded, rows, max_new_tokens=limit, task=task))


def replies_of(run: Run, profile: Profile) -> list[dict[str, float]]:
    tokenizer = AutoTokenizer.from_pretrained(profile.model_name)
    return [
        {
            "step": sample["step"],
            "tokens": len(tokenizer.encode(sample["completion"])) + 1,  # with its end token
            "reward": sum(sample["rewards"].values()),
            "advantage": round(sample["advantage"], 3),
        }
        for sample in run.samples()
    ]


def routes_of(run: Run, profile: Profile) -> list[dict[str, Any]]:
    found = []
    for route, precision in ROUTES:
        with TemporaryDirectory() as folder:
            merge(run.folder, folder, route=route, precision=precision)
            scores = score_model(folder, exam(profile), max_new_tokens=profile.max_new_tokens)
            drift = read_export(folder).drift
            found.append({"route": route, "precision": precision, "kl": drift.kl} | summary(scores))
    return found


def trained(name: str, seed: int) -> dict[str, Any]:
    profile, started = PROFILES[name].replace(seed=seed), time.process_time()
    run = train(profile, output_dir=runs_root() / "ablations" / f"{name}-{seed}", resume=True)
    record = {"seed": seed, "minutes": round((time.process_time() - started) / 60, 1)}
    if name not in ONLY_LOGGED:
        record |= tested(profile, load_for_inference(find_model(run.folder), "fp32", "cpu"))
    record["log"] = [{k: round(e[k], 4) for k in LOGGED if k in e} for e in run.metrics()]
    if name in VARIANTS:
        record["replies"] = replies_of(run, profile)
    if profile.load_in_4bit:
        record["routes"] = routes_of(run, profile)
    return record


def record(name: str, seed: int) -> None:
    (path := study_file("ablations", name)).parent.mkdir(exist_ok=True)
    if name in UNTRAINED or name == "qlora":  # the first are greedy, and the last is slow
        seed = 0
    if not path.exists() or seed not in [each["seed"] for each in read_json_lines(path)]:
        if name in UNTRAINED:
            profile, examples = UNTRAINED[name]
            append_json_lines(path, [{"seed": 0} | tested(profile, load_policy(profile), examples)])
        else:
            append_json_lines(path, [trained(name, seed)])
    scores = [f"{each['accuracy']:.1%}" for each in read_json_lines(path) if "accuracy" in each]
    print(f"{name}:", *scores or ["recorded"], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join([*UNTRAINED, *PROFILES]))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    quiet_libraries()
    for each_seed in options.seeds:
        for each_name in options.names or [*UNTRAINED, *PROFILES]:
            record(each_name, each_seed)

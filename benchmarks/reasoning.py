"""The reasoning recipe, its controls, and the record of them that lesson 16 studies.

python benchmarks/reasoning.py train warm
python benchmarks/keep_reference.py runs/reasoning/warm --name reference-warm
python benchmarks/reasoning.py train seed-0 no-warm-start fine-tuned rejection-sampling
python benchmarks/keep_reference.py runs/reasoning/seed-0 --name reference-reasoning
python benchmarks/reasoning.py answer warm warm-forced seed-0 seed-0-at-once ...
python benchmarks/reasoning.py checkpoints seed-0

Runs go in runs/reasoning, and the record in the package. A stopped run continues.
"""

import argparse
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from course_utils._files import append_json_lines
from course_utils.evaluation import answer_rows, sample
from course_utils.fast.rough import rough_products
from course_utils.lessons.records import study_file
from course_utils.models import quiet_libraries
from course_utils.models.loader import load_for_inference
from course_utils.models.sources import find_model
from course_utils.profiles import load_profile
from course_utils.runs import Run
from course_utils.runs.folder import runs_root
from course_utils.tasks import load_task
from course_utils.training import train, warm_start

RUNS = runs_root() / "reasoning"
PROFILE = load_profile("reasoning", device="cpu")
KEPT: dict[str, Any] = {"warm": "reference-warm", "seed-0": "reference-reasoning"}
KEPT |= {"smollm2": PROFILE.model_name, "granite": "ibm-granite/granite-4.0-350m"}
FINE_TUNED = {"fine-tuned": 1800, "fine-tuned-briefly": 400}  # 1,800 stories take GRPO's time
STEP_BY_STEP = "Please reason step by step, and put your final answer within \\boxed{}."
LOGGED = ("step", "reward", "completions/mean_length", "completions/clipped_ratio")
LOGGED += ("frac_reward_zero_std", "entropy")
MARKS = ("text", "tokens", "cut_off", "correct", "strictly_correct")


@dataclass(frozen=True)
class Asked:
    """How many of the first stories of each level are asked, and how."""

    stories: dict[int, int]
    reply_start: str = ""
    samples: int = 1  # more than one are drawn at the temperature of training
    split: str = "test"
    system_prompt: str | None = None  # in place of the task's
    tokens: int = PROFILE.eval_max_new_tokens


MAIN = {2: 120, 3: 120, 4: 120}
EVERY_LEVEL = {1: 40, **MAIN, 5: 40, 6: 40}
# By the ending of a name: "warm-forced" is the run "warm", made to begin with its working.
WAYS = {
    "-forced-sampled": Asked({3: 12, 4: 12}, "Steps:\n", samples=8),
    "-sampled": Asked({3: 12, 4: 12}, samples=8),
    "-validation": Asked({2: 40, 3: 40, 4: 40}, split="validation"),
    "-forced": Asked(EVERY_LEVEL, "Steps:\n"),
    "-published": Asked({2: 40, 3: 40, 4: 40}, system_prompt=STEP_BY_STEP, tokens=512),
    "-at-once": Asked(MAIN, "Answer:"),
}


def save(kind: str, name: str, records: Iterable[dict[str, Any]]) -> None:
    path = study_file(f"reasoning-{kind}", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    append_json_lines(path, records)


def save_log(run: Run) -> None:
    worked = defaultdict(list)
    for each in run.samples():
        worked[each["step"]].append(bool(re.search(r"\d = \d", each["completion"])))
    entries = (
        {name: round(entry[name], 4) for name in LOGGED} | {"worked": fmean(worked[entry["step"]])}
        for entry in run.metrics()
    )
    save("logs", run.folder.name, entries)


def rejection_sampling(folder: Path) -> None:
    """Fine-tune GRPO's starting model on its own right replies, in two rounds."""
    model = KEPT["warm"]
    drawing: Any = {"temperature": PROFILE.temperature, "max_new_tokens": PROFILE.max_new_tokens}
    for stories, samples, output in ((360, 4, folder.with_name("first-round")), (300, 3, folder)):
        right = output.with_suffix(".jsonl")
        asked: Any = {"task": "steps", "levels": PROFILE.levels, "limit": stories, **drawing}
        if not right.exists():
            sample(model, right, samples=samples, only_right=True, device="cpu", **asked)
        every_row: Any = {"dataset": str(right), "levels": [], "warm_levels": [], "worked_share": 1}
        where: Any = {"start_from": model, "output_dir": output, "resume": True}
        model = warm_start(PROFILE, **where, **every_row).folder


def make_run(name: str) -> None:
    where: Any = {"output_dir": RUNS / name, "resume": True}
    if name == "warm":
        warm_start(PROFILE, **where)
    elif name == "all-worked":  # every training story of one or two steps
        warm_start(PROFILE, worked_share=1, warm_examples=3000, warm_batch_size=8, **where)
    elif name in FINE_TUNED:  # on stories as long as GRPO's, every one with its steps
        stories = FINE_TUNED[name]
        warm_start(PROFILE, worked_share=1, warm_levels=[2, 3, 4], warm_examples=stories, **where)
    elif name == "rejection-sampling":
        rejection_sampling(RUNS / name)
    elif name == "no-warm-start":
        save_log(train(PROFILE, warm_start=False, max_steps=5, **where))
    else:
        seed, keep_all = int(name.removeprefix("seed-")), {"save_total_limit": 20}
        save_log(train(PROFILE, start_from="reference-warm", seed=seed, grpo=keep_all, **where))


def answers(model: str | Path, asked: Asked) -> list[dict[str, Any]]:
    import torch

    task = load_task("steps")
    task = replace(task, system_prompt=asked.system_prompt or task.system_prompt)
    rows = task.load(asked.split)
    numbers = [
        number
        for level, count in asked.stories.items()
        for number in [n for n, row in enumerate(rows) if row["level"] == level][:count]
        for _ in range(asked.samples)
    ]
    loaded = load_for_inference(find_model(model), "fp32", "cpu")
    torch.manual_seed(0)
    with rough_products(PROFILE.rough_products):
        scores = answer_rows(
            *loaded,
            [rows[number] for number in numbers],
            max_new_tokens=asked.tokens,
            temperature=PROFILE.temperature if asked.samples > 1 else 0,
            task=task,
            reply_start=asked.reply_start,
        )
    marked = list(zip(numbers, scores.answers, strict=True))
    by_level = {
        level: f"{fmean(a.correct for n, a in marked if rows[n]['level'] == level):.1%}"
        for level in asked.stories
    }
    print(f"{scores.accuracy:.1%} in {scores.mean_length:.0f} tokens. By steps: {by_level}")
    return [
        {"split": asked.split, "row": n, "answer": {name: getattr(a, name) for name in MARKS}}
        for n, a in marked
    ]


def record_answers(name: str) -> None:
    ending = next((ending for ending in WAYS if name.endswith(ending)), "")
    run = name.removesuffix(ending)
    usual = Asked(EVERY_LEVEL if run in ("seed-0", "all-worked") else MAIN)
    save("answers", name, answers(KEPT.get(run, RUNS / run), WAYS.get(ending, usual)))


def record_checkpoints(name: str) -> None:
    """The same validation stories, along the way."""
    models = {0: KEPT["warm"]} | {n: RUNS / name / f"checkpoint-{n}" for n in (10, 30, 70)}
    for step, model in models.items():
        save("answers", f"{name}-step-{step}", answers(model, Asked({4: 8}, split="validation")))


if __name__ == "__main__":
    jobs = {"train": make_run, "answer": record_answers, "checkpoints": record_checkpoints}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    quiet_libraries()
    for each in arguments.names:
        started = time.process_time()
        jobs[arguments.job](each)
        print(f"{each}: {(time.process_time() - started) / 60:.1f} min of processor time")

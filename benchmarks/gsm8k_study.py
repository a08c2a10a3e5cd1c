"""The recorded GSM8K study that lesson 16 reads. It writes into the package.

    python benchmarks/gsm8k_study.py train recipe-0 scaled-1-from-recipe-0
    python benchmarks/gsm8k_study.py train guided-briefly-0 allowance-2-from-guided-briefly-0
    python benchmarks/gsm8k_study.py validation published:plain published:tags recipe-0:tags
    python benchmarks/gsm8k_study.py test published:tags recipe-0:tags
    python benchmarks/gsm8k_study.py third guided-briefly-0:steps-and-tags
    python benchmarks/gsm8k_study.py sampled published:tags
    python benchmarks/gsm8k_study.py many published:tags recipe-0:tags

A name to score is MODEL:PROMPT. A record holds marks and a few replies, and no questions.
To save time, matrix products are rounded: to TF32 on a GPU, and to bf16 on a CPU that has it.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from course_utils._files import write_json_lines
from course_utils.evaluation import with_examples
from course_utils.evaluation.few_shot import worked_examples
from course_utils.fast.rough import rough_products
from course_utils.fast.sampler import Drawing
from course_utils.lessons.records import study_file
from course_utils.models import end_token_ids, quiet_libraries
from course_utils.models.loader import load_for_inference
from course_utils.models.sampler import Sampler
from course_utils.models.sources import find_model
from course_utils.profiles import load_profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.rewards import check_answer, is_correct
from course_utils.rewards.library import make_strict_format_reward
from course_utils.runs.folder import runs_root
from course_utils.tasks import load_task
from course_utils.training import train

RUNS = runs_root() / "gsm8k"
PROFILE = fit_to_hardware(load_profile("gsm8k"))
IS_ON_GPU = PROFILE.device == "cuda"
PRICES = Path(__file__).with_name("gsm8k_brevity.py")
STEPS_AND_TAGS = (
    "Solve the problem step by step, showing every calculation, inside <reasoning></reasoning> "
    "tags. Then give the final number alone inside <answer></answer> tags."
)
PROMPTS = {  # the system prompt, and the number of worked examples
    "plain": ("", 0),
    "step-by-step": ("Solve the problem step by step. End with 'The answer is' and a number.", 0),
    "boxed": ("Please reason step by step, and put your final answer within \\boxed{}.", 0),
    "four-examples": ("Solve the problem.", 4),
    "tags": (PROFILE.system_prompt, 0),
    "steps-and-tags": (STEPS_AND_TAGS, 0),
}
GUIDED = {
    "system_prompt": STEPS_AND_TAGS,
    "reward_weights": [2.0, 0.1, 0.1, 0.1],
    "max_new_tokens": 320,
    "learning_rate": 3e-5,
    "max_steps": 40,
}
ON_A_CPU = {"batch_size": 8, "learning_rate": 5e-5, "warmup_steps": 2, "save_steps": 4}
FIRST_STAGES: dict[str, dict[str, Any]] = {
    f"{kind}-{seed}": settings | {"seed": seed}
    for kind, settings in {
        "recipe": {},
        "guided": GUIDED,
        "guided-briefly": GUIDED | ON_A_CPU | {"max_steps": 12},
    }.items()
    for seed in range(3)
}
SECOND_STAGES: dict[str, dict[str, Any]] = {
    "scaled": {"max_steps": 25},
    "unscaled": {"max_steps": 80, "learning_rate": 5e-5, "grpo": {"scale_rewards": "none"}},
    "allowance": {"max_steps": 30},
}
LOGGED = ("step", "reward", "completions/mean_length", "completions/clipped_ratio", "entropy")
SAMPLES, QUESTIONS_SAMPLED = 16, 256
REPLIES_KEPT = 20


def settings_of(name: str) -> dict[str, Any]:
    """Read a run's name. A second stage's is KIND-WEIGHT-from-RUN, with the price's weight."""
    if name in FIRST_STAGES:
        return FIRST_STAGES[name]
    stage, _, parent = name.partition("-from-")
    kind, _, weight = stage.partition("-")
    first = PROFILE.replace(**FIRST_STAGES[parent])
    price = "right_within_allowance" if kind == "allowance" else "short_and_right"
    return {
        **FIRST_STAGES[parent],
        "start_from": RUNS / parent,
        "rewards": [*first.rewards, f"{PRICES}:{price}"],
        "reward_weights": [*first.reward_weights, float(weight)],
        "seed": 100,  # for other problems than the first stage had
        **SECOND_STAGES[kind],
    }


def make_run(name: str) -> None:
    rounding = {"grpo": {"tf32": True}} if IS_ON_GPU else {"rough_products": True}
    profile = PROFILE.replace(**rounding)
    log = train(profile, output_dir=RUNS / name, resume=True, **settings_of(name)).metrics()
    kept = [*LOGGED, *(key for key in log[0] if key.startswith("rewards/") and "/mean" in key)]
    entries = ({key: round(entry[key], 4) for key in kept} for entry in log)
    write_json_lines(study_file("gsm8k-logs", name), entries)


def replies(loaded: tuple[Any, Any], rows: list[Any], temperature: float) -> list[list[int]]:
    """Sample to the training limit, and then carry on with the few replies that have not ended."""
    ends, drawing = end_token_ids(*loaded), Drawing(temperature)
    written: list[list[int]] = [[] for _ in rows]
    first = PROFILE.max_new_tokens
    for tokens, size in ((first, 512), (PROFILE.eval_max_new_tokens - first, 256)):
        with Sampler(*loaded, ends, tokens, drawing) as sampler:
            prompts = sampler.encode([row["prompt"] for row in rows])
            left = [n for n, ids in enumerate(written) if not ids or ids[-1] not in ends]
            texts = [prompts[n] + written[n] for n in left]
            for batch in sampler.batches(
                texts, size if IS_ON_GPU and len(max(texts, key=len, default="")) < 600 else 64
            ):
                samples = sampler.complete([texts[place] for place in batch])
                for place, drawn in zip(batch, samples, strict=True):
                    written[left[place]] += drawn.tokens
    return written


def marks(loaded: tuple[Any, Any], rows: list[Any], temperature: float) -> dict[str, Any]:
    torch.manual_seed(0)
    written, ends = replies(loaded, rows, temperature), end_token_ids(*loaded)
    texts = loaded[1].batch_decode(written, skip_special_tokens=True)
    pairs = list(zip(texts, rows, strict=True))
    verdicts = [check_answer(text, row["answer"], question=row["prompt"]) for text, row in pairs]
    found = {
        "lenient": [each.correct for each in verdicts],
        "strict": [is_correct(text, row["answer"], strict=True) for text, row in pairs],
        "readable": [each.readable for each in verdicts],
        "in_format": make_strict_format_reward()(texts),
        "cut_off": [ids[-1] not in ends for ids in written],
    }
    tokens = list(map(len, written))
    print({name: round(fmean(each), 3) for name, each in found.items()}, round(fmean(tokens)))
    digits = {name: "".join(str(int(mark)) for mark in each) for name, each in found.items()}
    return {**digits, "tokens": tokens, "texts": texts}


def score(job: str, name: str) -> None:
    run, _, prompt = name.partition(":")
    system_prompt, shots = PROMPTS[prompt]
    source = find_model(PROFILE.model_name if run == "published" else RUNS / run)
    loaded = load_for_inference(source, "fp32", PROFILE.device)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    for data in ("gsm8k", "svamp") if job in ("test", "third", "sampled") else ("gsm8k",):
        task = replace(load_task(data), system_prompt=system_prompt)
        if job == "many":
            rows = [row for row in task.sample("test", QUESTIONS_SAMPLED) for _ in range(SAMPLES)]
        else:
            rows = task.load("validation" if job == "validation" else "test")
        if job == "third":  # of the test problems, for a model whose replies are slow on a CPU
            rows = rows[::3]
        if shots:
            teacher = replace(load_task("gsm8k"), system_prompt=system_prompt)
            rows = with_examples(rows, worked_examples(teacher, shots, rows))
        print(job, name, data, end=": ")
        with rough_products(not IS_ON_GPU):
            found = marks(loaded, rows, PROFILE.temperature if job in ("sampled", "many") else 0)
        file = f"{run}-{prompt}-{data}"
        write_json_lines(RUNS / "replies" / f"{job}-{file}.jsonl", [found])
        found["texts"] = found["texts"][: REPLIES_KEPT if job == "test" else 0]
        write_json_lines(study_file(f"gsm8k-{job}", file), [found])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "validation", "test", "third", "sampled", "many"])
    parser.add_argument("names", nargs="+")
    given = parser.parse_args()
    quiet_libraries()
    for each in given.names:
        make_run(each) if given.job == "train" else score(given.job, each)

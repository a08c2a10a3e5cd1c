"""Trains the tiny model well and badly, and prints what `diagnose` says of each run.

python benchmarks/broken_runs.py --seed 100                           # used to set the thresholds
python benchmarks/broken_runs.py --seed 0 --keep tests/runs/recorded  # used to judge them
"""

import argparse
import gzip
import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from course_utils.runs import diagnose
from course_utils.runs.checkpoints import checkpoints_in
from course_utils.training import train


def shortest(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [-len(ids) for ids in completion_ids]


def says_maybe(completions: list[Any], **_: Any) -> list[float]:
    return [float("Maybe" in completion[0]["content"]) for completion in completions]


def says_seven(completions: list[Any], **_: Any) -> list[float]:
    """Pays for one fixed answer, and half for any guess, so that it is found."""
    texts = [completion[0]["content"].strip() for completion in completions]
    return [(text == "Maybe 7.") + bool(re.fullmatch(r"Maybe \d+\.", text)) / 2 for text in texts]


def enormous(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [1e30 * len(ids) for ids in completion_ids]


def ever_slower(completions: list[Any], trainer_state: Any, **_: Any) -> list[float]:
    time.sleep(trainer_state.global_step**2 / 1000)
    return [0.0] * len(completions)


def own(function: Any) -> str:
    return f"{__file__}:{function.__name__}"


# Each is named for the fault that it should show.
BROKEN: dict[str, dict[str, Any]] = {
    "flat_reward": {"learning_rate": 1e-6},
    "dead_groups": {"temperature": 0.02},
    "zero_gradients": {"rewards": ["strict_format"]},
    "cut_off": {"max_new_tokens": 3},
    "kl_blow_up": {"learning_rate": 0.05, "kl_coef": 0.001},
    "entropy_collapse": {"rewards": [own(says_seven)], "learning_rate": 0.003, "max_steps": 80},
    "length_collapse": {"rewards": [own(shortest)], "temperature": 2.0, "learning_rate": 0.005},
    "reward_hacking": {"rewards": [own(says_maybe), "correctness"], "reward_weights": [1, 0]},
    "non_finite_gradients": {"rewards": [own(enormous)], "grpo": {"scale_rewards": "none"}},
    "falling_throughput": {"rewards": ["correctness", own(ever_slower)]},
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for each run's trainer_state.json")
    parser.add_argument("only", nargs="*")
    given = parser.parse_args()
    cases = {name: {"max_steps": 40, "seed": given.seed} | how for name, how in BROKEN.items()}
    for n in range(5):  # two of them with a KL penalty, so that that check has something to read
        cases[f"healthy-{n}"] = {"seed": given.seed + n, "kl_coef": 0.04 * (n % 2)}
    for name in given.only or cases:
        with tempfile.TemporaryDirectory() as folder:
            with suppress(RuntimeError):  # NaN weights end a run, and its log is what we want
                train(
                    "tiny",
                    output_dir=folder,
                    device="cpu",
                    save_steps=20,
                    stop_on_collapse=False,
                    **cases[name],
                )
            print(f"\n{name}\n{diagnose(folder)}", flush=True)
            if given.keep:
                given.keep.mkdir(parents=True, exist_ok=True)
                state = [*checkpoints_in(Path(folder)).values()][-1] / "trainer_state.json"
                with (
                    state.open("rb") as log,
                    gzip.open(given.keep / f"{name}.json.gz", "wb") as out,
                ):
                    shutil.copyfileobj(log, out)


if __name__ == "__main__":
    main()

"""The reasoning recipe on GSM8K, with each of its two stages scored on the whole test set.

python benchmarks/gsm8k.py train warm grpo compare

The log and the marks go in gsm8k_record, beside this file. A stopped run continues.
"""

import argparse
import time
from pathlib import Path

from course_utils._files import read_json_lines, write_json_lines
from course_utils.evaluation import answer_rows
from course_utils.evaluation.scores import Answer, Scores
from course_utils.models import quiet_libraries
from course_utils.models.fast.rough import rough_products
from course_utils.models.loader import load_for_inference
from course_utils.models.sources import find_model
from course_utils.profiles import load_profile
from course_utils.runs.folder import runs_root
from course_utils.tasks.recipe import task_of
from course_utils.training import train

HERE, RUN = Path(__file__).parent, runs_root() / "gsm8k"
RECORD = HERE / "gsm8k_record"
PROFILE = load_profile(HERE / "gsm8k.toml", device="cpu")
STAGES = {"warm": RUN / "warm-start", "grpo": RUN}
LOGGED = ("step", "reward", "completions/mean_length", "frac_reward_zero_std")
MARKS = ("tokens", "cut_off", "correct", "strictly_correct")  # GSM8K's own text is not kept


def make_run() -> None:
    log = train(PROFILE, output_dir=RUN, resume=True).metrics()
    write_json_lines(RECORD / "log.jsonl", ({key: each[key] for key in LOGGED} for each in log))


def score(stage: str) -> None:
    task, loaded = task_of(PROFILE), load_for_inference(find_model(STAGES[stage]), "fp32", "cpu")
    with rough_products(PROFILE.rough_products):
        scores = answer_rows(
            *loaded, task.load("test"), max_new_tokens=PROFILE.eval_max_new_tokens, task=task
        )
    marks = ({key: getattr(answer, key) for key in MARKS} for answer in scores.answers)
    write_json_lines(RECORD / f"{stage}.jsonl", marks)


def compare() -> None:
    scores = {}
    for stage in STAGES:
        marks = read_json_lines(RECORD / f"{stage}.jsonl")
        each = scores[stage] = Scores([Answer(str(n), "", "", **m) for n, m in enumerate(marks)])
        low, high = each.accuracy_interval
        print(
            f"{stage}: {each.accuracy:.1%} of {len(marks)} ({low:.1%} to {high:.1%}), "
            f"{each.cut_off:.1%} cut off, {each.mean_length:.0f} tokens"
        )
    print(scores["grpo"].compared_with(scores["warm"]))


if __name__ == "__main__":
    jobs = {"train": make_run, "compare": compare}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=[*jobs, *STAGES])
    names = parser.parse_args().jobs
    quiet_libraries()
    RECORD.mkdir(exist_ok=True)
    for name in names:
        started = time.process_time()
        score(name) if name in STAGES else jobs[name]()
        print(f"{name}: {(time.process_time() - started) / 60:.1f} min of processor time")

"""Trains a profile on several seeds, and scores each run against the starting model.

    python benchmarks/learning.py --profile cpu --seeds 0 1 2

Runs and scores are kept in runs/learning, so an interrupted call carries on.
"""

import argparse
import json
import re
import time
from dataclasses import asdict
from pathlib import Path
from statistics import mean

from course_utils.data import Row, profile_rows
from course_utils.evaluation import Answer, Scores, score_model
from course_utils.profiles import Profile, detect_hardware, load_profile
from course_utils.runs import read_run
from course_utils.tasks.recipe import task_of
from course_utils.training import train

OTHER_WORDINGS = Path(__file__).with_name("other_wordings.csv")


def exams(profile: Profile) -> dict[str, list[Row]]:
    rows = {
        "test": profile_rows(profile, "test", limit=360),
        "familiar": profile_rows(profile, "familiar", limit=288),
    }
    if profile.difficulty != "easy":
        rows["other"] = profile_rows(profile.replace(dataset=OTHER_WORDINGS), None)
    return rows


def kept_scores(model: str | Path, rows: list[Row], profile: Profile, path: Path) -> Scores:
    if not path.exists():
        limit = profile.eval_max_new_tokens
        scores = score_model(model, rows, max_new_tokens=limit, task=task_of(profile))
        path.write_text(json.dumps([asdict(a) for a in scores.answers]), encoding="utf-8")
    return Scores([Answer(**answer) for answer in json.loads(path.read_text(encoding="utf-8"))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="cpu")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--exams", nargs="+", default=["test", "familiar", "other"])
    options = parser.parse_args()
    profile = load_profile(options.profile)
    root = Path("runs/learning") / profile.name
    print(detect_hardware())
    for seed in options.seeds:
        folder = root / f"seed-{seed}"
        if not (folder / "final_model").exists():
            started = time.monotonic()
            train(profile, output_dir=folder, seed=seed, overwrite=True)
            print(f"seed {seed}: trained in {time.monotonic() - started:.0f} s")
        rewards = [entry["reward"] for entry in read_run(folder).metrics()]
        print(f"seed {seed}: reward {mean(rewards[:5]):.2f} -> {mean(rewards[-15:]):.2f}")
        for name, rows in exams(profile).items():
            if name not in options.exams:
                continue
            before = kept_scores(profile.model_name, rows, profile, root / f"base-{name}.json")
            after = kept_scores(folder, rows, profile, root / f"seed-{seed}-{name}.json")
            print(
                f"  {name} ({len(rows)}): {before.accuracy:.1%} -> {after.accuracy:.1%}, cut off "
                f"{before.cut_off:.1%} -> {after.cut_off:.1%}. {after.compared_with(before)}",
                flush=True,
            )
            if name == "test":
                anywhere = mean(a.gold in re.findall(r"\d+", a.text) for a in before.answers)
                print(f"  the starting model names the gold number anywhere: {anywhere:.1%}")


if __name__ == "__main__":
    main()

"""The logs in recorded/ are from real runs, on other seeds than those that set the thresholds."""

import gzip
import json
import math
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.runs import diagnose
from course_utils.training import train

LOGS = {
    path.name.partition(".")[0]: gzip.decompress(path.read_bytes())
    for path in sorted(Path(__file__).with_name("recorded").glob("*.json.gz"))
}
HEALTHY = [name for name in LOGS if name.startswith("healthy")]


def history(name):
    return json.loads(LOGS[name])["log_history"]


def names(findings):
    return {finding.name for finding in findings}


def test_there_is_a_broken_run_for_every_check():
    assert LOGS.keys() - HEALTHY == names(diagnose(history(HEALTHY[0])).checks)
    assert len(HEALTHY) == 5


@pytest.mark.parametrize("name", LOGS)
def test_recorded_runs(name, cli, tmp_path):
    (tmp_path / "trainer_state.json").write_bytes(LOGS[name])
    status, out, _ = cli("diagnose", "trainer_state.json", "--json")
    findings = {finding["name"]: finding for finding in json.loads(out)["findings"]}
    assert status == 0
    if name in HEALTHY:
        assert not findings
    else:
        assert findings[name]["evidence"] and findings[name]["advice"]


def test_a_run_its_folder_and_its_checkpoint_agree(tiny_run, cli):
    ways = [tiny_run, tiny_run.folder, tiny_run.folder / "checkpoint-60", tiny_run.metrics()]
    assert len({str(diagnose(way)) for way in ways}) == 1
    assert not names(diagnose(tiny_run).findings) - {"falling_throughput"}  # the machine's own
    assert "unknown  kl blow up" in cli("diagnose", tiny_run.folder)[1]


def test_what_was_not_logged_is_unknown_and_not_healthy():
    diagnosis = diagnose([{"step": step, "loss": 0.0} for step in range(1, 50)])
    assert diagnosis.unknown == diagnosis.checks
    assert {"flat_reward", "entropy_collapse"} <= names(diagnose(history(HEALTHY[0])[:4]).unknown)


def test_a_reward_that_rose_and_fell_back():
    entries = [entry["reward"] for entry in history(HEALTHY[0])]
    log = [{"reward": reward} for reward in entries + entries[:5] * 5]
    assert "has fallen" in diagnose(log).findings[0].evidence


def advice(log):
    return " ".join(finding.advice for finding in diagnose(log).findings).lower()


def test_a_run_wrecked_by_its_learning_rate_is_not_told_to_raise_it():
    run = train("tiny", max_steps=24, learning_rate=5e-2, stop_on_collapse=False)
    rewards = [entry["reward"] for entry in run.metrics()]
    assert rewards[0] > 0.2 > max(rewards[-6:])
    assert "raise the learning rate" not in advice(run) and "warm start" in advice(run)


@pytest.mark.parametrize("steps_before", [1, 3, 10])
def test_a_fall_is_quoted_from_no_lower_than_its_start(steps_before):
    log = [{"reward": 0.58}] * steps_before + [{"reward": r} for r in (0.03, 0.05)] * 12
    assert "a best of 0.58" in diagnose(log).findings[0].evidence
    assert "lower the learning rate" in advice(log) and "raise" not in advice(log)


@pytest.mark.parametrize("missing", [None, math.nan])
def test_a_reward_that_stopped_scoring(missing):
    log = history(HEALTHY[0])
    log[20:] = [entry | {"reward": missing} for entry in log[20:]]
    assert "none or nan" in advice(log) and "learning rate" not in advice(log)


def test_only_a_quiet_plateau_is_told_to_raise_the_rate():
    log = history("flat_reward")
    assert "raise the learning rate" in advice(log)
    assert "high already" in advice([entry | {"learning_rate": 1.2e-2} for entry in log])
    assert "raise the learning rate" not in advice(history("dead_groups"))


def test_odd_values_in_other_peoples_logs():
    log = [entry | {"kl": None, "note": "text", "nested": {}} for entry in history(HEALTHY[0])]
    log[0]["grad_norm"] = math.inf  # as fp16 does, once or twice
    assert not diagnose(log).findings
    log[-1] |= {"grad_norm": "nan", "kl": "inf", "reward": math.nan}
    assert names(diagnose(log).findings) == {"non_finite_gradients", "kl_blow_up"}


def test_dead_groups_are_found_when_batch_scaling_hides_them():
    run = train("tiny", max_steps=6, temperature=1e-4, grpo={"scale_rewards": "batch"})
    assert min(entry["frac_reward_zero_std"] for entry in run.metrics()[-3:]) == 0
    assert "dead_groups" in names(diagnose(run).findings)


@pytest.mark.parametrize("text", ["", "{", "{}", "[1]", '{"log_history": []}', '"text"', "\x00"])
def test_a_file_that_is_no_log(text, tmp_path):
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(CourseError, match=r"state\.json"):
        diagnose(tmp_path / "state.json")


def test_a_path_with_no_log(tmp_path):
    for path in (tmp_path, tmp_path / "nowhere"):
        with pytest.raises(CourseError, match="Give a run"):
            diagnose(path)

import json

import pytest

from course_utils import CourseError
from course_utils.data import load_rows
from course_utils.evaluation import evaluate, score_model
from course_utils.export import merge
from course_utils.tasks import load_task
from course_utils.training import train


def test_json_is_alone_on_stdout_and_shows_the_gain(cli, tiny_run):
    status, out, err = cli(
        "evaluate", tiny_run.folder, "--baseline", "tiny", "--limit", 200, "--json"
    )
    result = json.loads(out)
    assert (status, result["n"], result["split"]) == (0, 200, "test")
    assert result["gain"] == pytest.approx(result["accuracy"] - result["baseline_accuracy"])
    assert 0 < result["gain_interval"][0] < result["gain"] and result["p_value"] < 0.05
    assert result["strict_accuracy"] == 0  # it was never asked for an answer tag
    assert "200 of 200" in err


def test_the_report_in_words(cli, tiny_run):
    _, out, _ = cli("evaluate", tiny_run.folder, "--baseline", "base", "--limit", 10)
    assert "10 rows of builtin, test split" in out and "Baseline" in out and "Gain: " in out


def test_both_models_get_the_runs_system_prompt():
    prompt = "What is 2 plus 2? Share 8 among 4."
    run = train("tiny", max_steps=1, system_prompt=prompt)
    rows = load_rows("builtin", "test", system_prompt=prompt, difficulty="easy", limit=40)
    expected = score_model("tiny", rows, max_new_tokens=24, task=load_task("arithmetic"))
    assert expected != evaluate("tiny", limit=40).model
    for model in (run.folder, run.final_model, run.folder / "checkpoint-1", merge(run.folder, "m")):
        result = evaluate(model, baseline="tiny", limit=40)
        assert (result.system_prompt, result.baseline) == (prompt, expected)


def test_a_file_is_used_whole_and_in_order_at_any_batch_size(tiny_run, tmp_path):
    rows = [(f"{'So, ' * (n % 4)}What is {n} plus 2?", str(n + 2)) for n in range(102, 112)]
    (tmp_path / "q.csv").write_text("question,answer\n" + "".join(f'"{q}",{a}\n' for q, a in rows))
    one, many = (evaluate(tiny_run.folder, dataset="q.csv", batch_size=n).model for n in (1, 4))
    assert [(answer.question, answer.gold) for answer in many.answers] == rows
    assert one == many


def test_a_run_is_scored_on_its_own_training_file_only_if_asked(tmp_path, warned):
    rows = "".join(f"What is {n} plus 2?,{n + 2}\n" for n in range(60))
    (tmp_path / "q.csv").write_text("question,answer\n" + rows)
    held_out = evaluate(train("tiny", dataset="q.csv", split="train", max_steps=1).folder)
    assert held_out.split == "test" and "trained on" not in warned.text
    whole = train("tiny", dataset="q.csv", max_steps=1)
    with pytest.raises(CourseError, match="Every one of these rows was trained on"):
        evaluate(whole.folder, dataset="q.csv")
    assert evaluate(whole.folder, dataset="q.csv", include_trained=True).train_overlap == 60
    assert "trained on" in warned.text


def test_cut_off_answers_are_counted():
    assert evaluate("tiny", limit=5, max_new_tokens=1).model.cut_off == 1
    assert evaluate("tiny", limit=5).model.cut_off == 0


def test_scores_on_different_questions_cannot_be_paired():
    one, other = (evaluate("tiny", limit=3, split=split).model for split in ("test", "validation"))
    with pytest.raises(CourseError, match="different questions"):
        one.compared_with(other)


@pytest.mark.slow
def test_the_reference_adapter_beats_its_base_on_unseen_wordings():
    result = evaluate("reference", baseline="base", limit=108)
    assert result.comparison.interval[0] > 0.1
    assert max(result.model.cut_off, result.baseline.cut_off) < 0.05


def test_stopping_it_in_a_notebook_shows_one_line(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("course_utils.models.sampler.Sampler.complete", stop)
    with pytest.raises(KeyboardInterrupt) as stopped:
        evaluate("tiny", limit=2)
    (line,) = stopped.value._render_traceback_()
    assert "run this cell again" in line

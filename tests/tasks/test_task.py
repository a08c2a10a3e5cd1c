"""One task, meaning the same to every command."""

import json
import re
import shlex
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import course_utils
from course_utils import CourseError
from course_utils.audit.trials import rows_to_audit
from course_utils.data import word_problems
from course_utils.evaluation import answer_rows, evaluate
from course_utils.export import merge
from course_utils.lessons import train_adapter
from course_utils.models import load_policy
from course_utils.profiles import load_profile
from course_utils.rewards import Tags, audit, completion_text, make_pairwise_reward
from course_utils.rewards.completions import tags_in_use
from course_utils.tasks import Reply, Rubric, Task, load_task
from course_utils.tasks.registry import BUILT_IN
from course_utils.training import train
from tests.course.checks import ROOT
from tests.course.test_examples import examples

QUESTIONS = [{"question": p.question} for p in word_problems("test", difficulty="easy", count=40)]


def is_worked(text, row):
    return "=" in text


def test_the_manuals_task_goes_through_every_command(cli):
    files, _, commands = examples(ROOT / "docs" / "tasks.md")
    Path("sentences.py").write_text(files["sentences.py"])
    assert len(files["sentences.py"].splitlines()) <= 32
    assert [c.split()[1] for c in commands] == ["audit", "train", "evaluate", "merge", "card"]
    for command in commands:
        status, out, err = cli(*shlex.split(command)[1:])
        assert status == 0, out + err
    summary = json.loads(Path("sentences-evaluation/evaluation.json").read_text())["summary"]
    assert (summary["split"], summary["train_overlap"], summary["accuracy"]) == ("test", 0, 0)
    card = Path("sentences-model/README.md").read_text()
    assert "| Task | sentences.py:task |" in card and "| Rewards | is_good |" in card
    assert "sentence alone" in card and str(Path.cwd()) not in card
    row = json.loads(cli("data", "--task", "sentences.py:task", "--limit", 1)[1])
    assert list(row) == ["prompt", "first", "second"] and "apple" in row["prompt"][1]["content"]


def test_the_check_is_the_reward_and_the_accuracy():
    task = Task(QUESTIONS, system_prompt="Answer briefly.", check=is_worked)
    run = train("tiny", task=task, max_steps=1)
    paid = [(s["rewards"], "=" in s["completion"]) for s in run.samples()]
    assert all(given == {"is_worked": worked} for given, worked in paid)
    scores = evaluate(run.folder, split="train").model
    assert scores.correct == ["=" in a.text for a in scores.answers] and 0 < scores.accuracy < 1


def test_a_run_with_its_own_reward_is_not_given_the_maths_checker(cli):
    rows = "".join(
        f"{p.question},{p.answer}\n"
        for p in word_problems(difficulty="easy", count=400)
        if "," not in p.question
    )
    Path("q.csv").write_text("question,answer\n" + rows)
    Path("mine.py").write_text("def length(completion_ids, **_): return map(len, completion_ids)")
    run = train("tiny", dataset="q.csv", split="train", rewards=["mine.py:length"], max_steps=1)
    scores = evaluate(run.folder, baseline="base").model
    assert scores.accuracy is scores.strict_accuracy is scores.accuracy_interval is None
    assert scores.rewards == [answer.tokens for answer in scores.answers]
    assert "Accuracy" not in cli("evaluate", run.folder)[1]
    assert evaluate(run.folder, rewards="correctness").model.accuracy > 0


def test_a_puzzle_needs_no_prompt_column_and_keeps_its_names(cli):
    Path("puzzles").mkdir()
    Path("puzzles/p.csv").write_text("Numbers,Target\n" + "2 3 4,14\n" * 4)
    Path("puzzles/p.py").write_text(
        "from course_utils.tasks import Task\n"
        "task = Task('p.csv', prompt='Use {Numbers} to make {target}.',\n"
        "            check=lambda text, row: row['Target'] in text)\n"
        "def near(target, **_): return [float(each) for each in target]\n"
    )
    (row,) = load_task("puzzles/p.py:task").load(limit=1)
    assert completion_text(row.pop("prompt")) == "Use 2 3 4 to make 14."
    assert row == {"numbers": "2 3 4", "target": "14"}
    assert "--prompt-template" in cli("data", "puzzles/p.csv")[2]
    flags = {"prompt_template": "Use {numbers}.", "rewards": ["puzzles/p.py:near"]}
    assert train("tiny", dataset="puzzles/p.csv", max_steps=1, **flags).metrics()[0]["reward"] == 14
    assert (
        cli("train", "--profile", "tiny", "--task", "puzzles/p.py:task", "--max-steps", 1)[0] == 0
    )


def test_the_audit_of_a_profile_uses_its_data(cli):
    rows = [{"question": f"Book {n}", "answer": f'{{"seats": {n}}}', "seats": n} for n in range(9)]
    Path("rows.json").write_text(json.dumps(rows))
    Path("mine.py").write_text(
        "def booked(completions, seats, **_):\n"
        "    texts = [c[0]['content'].strip() for c in completions]\n"
        "    return [text == '{\"seats\": %d}' % n for text, n in zip(texts, seats)]\n"
    )
    Path("mine.toml").write_text(
        'base = "tiny"\ndataset = "rows.json"\nrewards = ["mine.py:booked"]'
    )
    status, out, _ = cli("audit", "--profile", "mine.toml")
    assert status == 0 and "8 row(s) in the 'bare' style" in out, out


def test_the_audit_tries_a_tasks_own_check():
    rows = [{"word": word} for word in ("cat", "dog")]

    def found(check, **more):
        report = audit(task=Task(rows, prompt="Say {word}.", check=check, **more))
        return {finding.subject for finding in report.findings}

    assert found(lambda text, row: row["word"] in text) == {
        "the prompt echoed",
        "every label listed",
    }
    assert not found(lambda text, row: text == row["word"])
    assert not found(lambda text, row: text == row["word"], demonstrate=lambda row: row["word"])
    assert found(lambda text, row: text == "cat", demonstrate=lambda row: row["word"]) == {
        "the demonstration"
    }
    assert found(lambda text, row: row["wrod"]) == {"check"}


@pytest.mark.parametrize(
    "name", [n for n, each in BUILT_IN.items() if each.task.check and n != "bfcl"]
)
def test_each_built_in_check_passes_its_audit(name, cli):
    status, out, err = cli("audit", "--task", name)
    assert status == 0, out + err


@pytest.mark.parametrize("name", [name for name, each in BUILT_IN.items() if each.audit_rows])
def test_the_rows_that_a_task_keeps_for_its_audit_fit_its_prompt(name):
    assert all(row["prompt"] for row in rows_to_audit(load_task(name)))


def test_evaluation_gives_a_reward_the_very_text_that_training_does():
    seen = []

    def noting(prompts, completions, completion_ids, **_):
        seen.append(
            {str(p): pair for p, *pair in zip(prompts, completions, completion_ids, strict=True)}
        )
        return [0.0] * len(prompts)

    task = Task(lambda split: QUESTIONS[:4], rewards=noting)
    run = train("tiny", task=task, max_steps=1, top_k=1, trainer="stock")
    evaluate(run.folder, include_trained=True)
    assert seen[0] == seen[1] and len(seen[0]) == 4
    assert any(c[0]["content"] != c[0]["content"].strip() for c, _ in seen[1].values())


def test_unscored_replies_cannot_make_a_gain():
    def judge(completions, **_):  # the baseline's replies are the odd ones
        return [None if place % 4 == 1 else 0.7 for place in range(len(completions))]

    for rewards in ([judge], [judge, "correctness"]):
        result = evaluate(
            "tiny", baseline="tiny", limit=20, rewards=rewards, output_dir="out", overwrite=True
        )
        summary = json.loads(Path("out/evaluation.json").read_text())["summary"]
        assert (summary["reward_gain"], summary["reward_p_value"]) == (0, 1)
        assert (summary["baseline_unscored"], summary["unscored"], summary["reward_rows"]) == (
            10,
            0,
            10,
        )
        assert summary["baseline_rewards"]["judge"] == {"mean": pytest.approx(0.7), "unscored": 10}
        assert result.baseline.rewards[0] is None
    assert "Not scored by judge: 10 of the baseline" in Path("out/report.html").read_text("utf-8")
    never = evaluate("tiny", baseline="tiny", limit=2, rewards=lambda **_: [float("nan")] * 4)
    assert never.model.mean_reward is never.reward_comparison is None
    json.dumps(never.to_dict(), allow_nan=False)


def test_rewards_that_each_cover_their_own_rows_still_have_a_total():
    rewards = [lambda **_: [1, None], lambda **_: [None, 3]]
    assert evaluate("tiny", limit=2, rewards=rewards).model.rewards == [1, 3]


def test_a_pairwise_reward_sets_the_model_against_its_baseline(tiny_run):
    prefers_working = make_pairwise_reward(lambda _, a, b: ("=" in a) > ("=" in b))
    result = evaluate(tiny_run.folder, baseline="base", limit=40, rewards=prefers_working)
    assert result.model.mean_reward + result.baseline.mean_reward == pytest.approx(1)
    assert result.reward_comparison.interval[0] > 0


def test_a_template_that_opens_the_thinking(with_template, capsys):
    model = with_template(after="{% if add_generation_prompt %}<think>{% endif %}")
    with pytest.raises(CourseError, match="thinks before it answers"):
        train("tiny", model_name=model)
    run = train(
        "tiny",
        model_name=model,
        rewards=["correctness", "tag_count"],
        max_steps=1,
        max_new_tokens=16,
    )
    assert "opens <think> itself" in capsys.readouterr().err
    assert all(
        s["rewards"] == {"correctness_reward": 0, "tag_count_reward": 0.25} for s in run.samples()
    )

    loaded, rows = load_policy(run.profile), [{"prompt": run.samples()[0]["prompt"], "answer": "7"}]
    for start, is_right in (("<answer>7</answer>", False), ("</think><answer>7</answer>", True)):
        assert answer_rows(*loaded, rows, max_new_tokens=1, reply_start=start).correct == [is_right]
    assert evaluate(run.folder, limit=4, checker=lambda text, _: text != "").model.accuracy == 0

    tags = tags_in_use(AutoTokenizer.from_pretrained(model), rows[0]["prompt"], {})
    rubric = Task(rows, rewards=["correctness", "strict_format"]).rubric([1], tags=tags)
    reply = Reply([{"role": "assistant", "content": "3 + 4</think><answer>7</answer>"}], [1], False)
    assert rubric.totals(rubric.score(rows, [reply])) == [2]


def test_the_tags_are_a_setting():
    task = load_task("arithmetic")
    rows = task.load(limit=1)
    rubric = Task(rows, rewards="strict_format", tags=Tags("work", "result")).rubric([1])
    reply = Reply("<work>a</work><result>1</result>", [1], False)
    assert rubric.score(rows, [reply]) == {"strict_format_reward": [1]}


def test_the_runs_template_options_follow_it(with_template):
    guard = "{% if enable_thinking is not defined and messages[0].content == 'Mine.' %}"
    model = with_template(before=guard + "{{ raise_exception('option lost') }}{% endif %}")
    options = {"chat_template_kwargs": {"enable_thinking": False}}
    for how in (
        {"grpo": options, "system_prompt": "Mine."},
        {"task": Task("arithmetic", system_prompt="Mine.", **options)},
    ):
        run = train("tiny", model_name=model, max_steps=1, **how)
        merged = merge(run.folder, "merged", overwrite=True)
        assert len(evaluate(merged, baseline="base", limit=2, shots=1).model.answers) == 2
    exec(
        re.search(r"```python\n(.*?)```", (merged / "README.md").read_text(), re.S)[1].replace(
            "FOLDER_OR_HUB_ID", "merged"
        )
    )


def test_a_lessons_adapter_gets_every_setting_that_it_records():
    profile = load_profile(
        "tiny", max_steps=2, kl_coef=0.1, target_kl=0.01, group_size_stages={1: 4}
    )
    first, second = train_adapter(profile, "mine").metrics()
    assert (first["group_size"], second["group_size"]) == (8, 4) and first["beta"] != second["beta"]


def test_a_flag_wins_over_the_task_and_the_task_over_the_profile():
    task = Task(
        QUESTIONS,
        rewards=Rubric({"a": lambda prompts, **_: [1] * len(prompts)}, [3]),
        max_new_tokens=5,
    )
    run = train("tiny", task=task, max_steps=1)
    assert (run.profile.system_prompt, run.profile.max_new_tokens) == ("", 5)
    assert (run.metrics()[0]["reward"], run.metrics()[0]["rewards/a/mean"]) == (3, 1)
    run = train(
        "tiny", task=task, max_steps=1, max_new_tokens=7, system_prompt="Hi", rewards=["length"]
    )
    assert (run.profile.system_prompt, run.profile.max_new_tokens) == ("Hi", 7)
    assert list(run.samples()[0]["rewards"]) == ["length_reward"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (lambda: Task({"question": ["a"]}), "a name, a file, a list"),
        (lambda: Task(QUESTIONS, check="yes"), "is a function"),
        (lambda: Task(QUESTIONS, prompt="{questoin}", check=is_worked), "questoin.*'question'"),
        (lambda: Task(lambda split: 1 / 0), "`rows` failed: ZeroDivisionError.*test_task.py"),
        (lambda: Task(lambda split: None), "must return a list"),
        (lambda: Task(QUESTIONS), "no 'answer' column"),
        (lambda: Task(QUESTIONS, check=lambda text, row: "no"), "True or False, not 'no'"),
        (lambda: Task(QUESTIONS, rewards=["length"], reward_weights=[1, 2]), "one finite weight"),
        (lambda: "arithmetics", "Did you mean 'arithmetic'"),
        (lambda: "rows.csv", "use --dataset"),
    ],
)
def test_a_mistake_in_a_task_is_named(task, message):
    with pytest.raises(CourseError, match=message):
        train("tiny", task=task(), max_steps=1)


def test_no_file_outside_tasks_branches_on_a_tasks_name():
    names = "|".join(BUILT_IN)
    compared = rf"""(?:dataset|task)\b[^=\n]*(?:==|!=| in )[ (\[{{]*["']({names})["']"""
    branch = re.compile(compared + r"""|["'](gsm8k|tldr|builtin)["']:""")
    assert branch.search('if profile.dataset == "tldr":')
    package = Path(course_utils.__file__).parent
    files = [path for path in package.rglob("*.py") if path.parent.name != "tasks"]
    assert [path.name for path in files if branch.search(path.read_text("utf-8"))] == []

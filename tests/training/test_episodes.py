"""Tasks with tools or an environment, through every command, and against TRL's own loop."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer
from trl import GRPOTrainer
from trl.chat_template_utils import is_chat_template_prefix_preserving, parse_response

from course_utils import CourseError
from course_utils.evaluation import Chat, evaluate
from course_utils.evaluation.replies import Asking, reply_batches
from course_utils.export import script
from course_utils.models import allow_tool_calls, load_policy
from course_utils.profiles import load_profile
from course_utils.rewards import audit, correctness_reward
from course_utils.runs import read_run
from course_utils.tasks import Task, ToolLimits, load_task, tool_call
from course_utils.tasks.calculator import calculator
from course_utils.tasks.recipe import Recipe, task_of
from course_utils.tasks.tools import Episode
from course_utils.training import train, trl_hooks, warm_start
from course_utils.training.builder import build_trainer
from course_utils.training.demonstrations import warm_examples
from course_utils.training.warm_trainer import build_warm_trainer
from tests.training.rollouts import assert_same_training
from tests.training.rollouts import train as gradients_of

# Simple enough for the tiny model to learn in seconds.
OWN_TASKS = '''
from course_utils.tasks import Task, ToolLimits, tool_call

def rows(split):
    count = 200 if split == "train" else 10
    return [{"question": f"{split} {n}", "answer": 7, "goal": 1 + n % 3} for n in range(count)]

def look(key: int) -> int:
    """Looks.

    Args:
        key: What for.
    """
    return key + 5

class Walk:
    def reset(self, goal, **row):
        self.goal, self.steps = goal, 0
        return " Go."

    def step(self) -> str:
        """Steps."""
        self.steps += 1
        return "ok"

    def get_reward(self):
        return float(self.steps == self.goal)

task = Task(
    rows,
    tools=[look],
    demonstrate=lambda row: [tool_call("look", key=2), "It is 7."],
    max_new_tokens=64,
)
game = Task(
    rows,
    environment=Walk,
    check=lambda text, row: row["environment"].get_reward() == 1,
    demonstrate=lambda row: [*[tool_call("step")] * row["goal"], "So."],
    tool_limits=ToolLimits(turns=3),
)
'''


@pytest.fixture(scope="module")
def own_task(tmp_path_factory):
    (file := tmp_path_factory.mktemp("task") / "looking.py").write_text(OWN_TASKS)
    return f"{file}:task"


def warmed(task, folder):
    settings = {"warm_examples": 240, "warm_batch_size": 1, "learning_rate": 1.5e-3, "lora_rank": 0}
    return warm_start("tiny", task=task, output_dir=folder, save_steps=500, **settings)


@pytest.fixture(scope="module")
def caller(own_task, tmp_path_factory):
    return warmed(own_task, tmp_path_factory.mktemp("caller"))


@pytest.fixture(scope="module")
def player(own_task, tmp_path_factory):
    return warmed(own_task.replace(":task", ":game"), tmp_path_factory.mktemp("player"))


def trainer_from(run, folder, **settings):
    small = {"batch_size": 2, "num_generations": 4, "max_steps": 2, "max_new_tokens": 100}
    small |= {"lora_rank": 8}
    profile = run.profile.replace(start_from=str(run.folder), device="cpu", **small | settings)
    task = task_of(profile)
    return build_trainer(Recipe(profile, task), task.load("train", 8), [], folder), task


def test_the_template_is_one_that_trl_accepts_and_reads_back(tiny):
    plain, tokenizer = (AutoTokenizer.from_pretrained(tiny) for _ in range(2))
    question = [{"role": "user", "content": "Hi"}]
    allow_tool_calls(allow_tool_calls(tokenizer))
    assert is_chat_template_prefix_preserving(tokenizer)
    assert tokenizer.apply_chat_template(question) == plain.apply_chat_template(question)
    listed = tokenizer.apply_chat_template(question, tools=[calculator], tokenize=False)
    assert listed.count(">>> calculator(expression=...) Works out a sum.") == 1

    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    awkward = {"text": 'a, b="c")\n', "n": -2.5, "on": True, "items": [1, "x"]}
    for turn in (tool_call("f", "Let me see.", **awkward), tool_call("f"), tool_call("f", n=1)):
        ids = tokenizer.apply_chat_template([*question, turn])["input_ids"][len(prompt) :]
        read = parse_response(tokenizer, ids, prefix=prompt)
        assert (read["content"].strip(), read["tool_calls"]) == (
            turn["content"],
            turn["tool_calls"],
        )


def test_a_tool_that_cannot_be_described_is_refused():
    with pytest.raises(CourseError, match="<lambda> cannot be described"):
        train("tiny", task=replace(load_task("arithmetic"), tools=[lambda x: x]))


def raises(x):
    raise KeyError(x)


def sleeps(x):
    time.sleep(60)


def spins(x):
    while True:
        try:  # noqa: SIM105
            sum(range(100))
        except Exception:
            pass


async def waits(x):
    await asyncio.sleep(60)


def floods(x):
    return ["x"] * 10**5


def exits(x):
    raise SystemExit


def result_of(name, **arguments):
    tools, limits = (
        [raises, sleeps, spins, waits, floods, exits, calculator],
        ToolLimits(2, 0.1, 80),
    )
    toolbox = Task([], tools=tools, tool_limits=limits).toolbox
    return Episode(toolbox, {"prompt": []}).results(tool_call(name, **arguments))[0]["content"]


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("raises", {"x": 1}, "KeyError: 1"),
        ("sleeps", {"x": 1}, "did not finish within 0.1 seconds"),
        ("spins", {"x": 1}, "did not finish"),
        ("waits", {"x": 1}, "did not finish"),
        ("floods", {"x": 1}, "[cut off]"),
        ("exits", {"x": 1}, "SystemExit"),
        ("missing", {}, "not found"),
        ("calculator", {"sum": "1"}, "unexpected keyword"),
        ("calculator", {"expression": "9 ** 9 ** 9"}, "four operations"),
        ("calculator", {"expression": "__import__('os')"}, "use only whole numbers"),
        ("calculator", {"expression": "1 / 0"}, "ZeroDivisionError"),
        ("calculator", {"expression": "(480 - 5) / 2"}, "237.5"),
    ],
)
def test_whatever_a_tool_does_the_model_gets_a_short_message(name, arguments, said):
    assert said in (result := result_of(name, **arguments)) and len(result) < 120


def test_a_tool_has_its_time_limit_outside_the_main_thread_too():
    with ThreadPoolExecutor() as pool:
        assert "did not finish" in pool.submit(result_of, "sleeps", x=1).result()
        assert pool.submit(result_of, "calculator", expression="2 + 3").result() == "5"


def test_only_the_models_own_last_words_are_an_answer():
    call, result = tool_call("f", "12"), {"role": "tool", "name": "f", "content": "12"}
    episodes = [[call], [call, result], [call, result, {"role": "assistant", "content": "12"}]]
    assert correctness_reward(completions=episodes, answer=["12"] * 3) == [0, 0, 1]


@pytest.mark.parametrize("name", ["calculator", "sql"])
def test_the_built_in_tasks_pass_their_audit(name):
    report = audit(task=name)
    assert report.passed and report.groups[0][0].total > 0, report


def test_an_environment_is_audited_by_playing_its_demonstration(own_task):
    honest = audit(task=own_task.replace(":task", ":game")).groups[0][0]
    assert honest.scores == [1, 1]  # the task's check, and the environment's own reward


def test_the_audit_finds_a_reward_that_pays_for_a_tools_result():
    def reads_the_last_message(completions, answer, **_):
        return [float(a in c[-1]["content"]) for c, a in zip(completions, answer, strict=True)]

    found = {each.subject for each in audit(reads_the_last_message, task="calculator").findings}
    assert {"no answer after the tool's result", "a call that was never run"} <= found


def test_the_warm_start_copies_only_the_models_turns(own_task, tmp_path):
    profile = load_profile("tiny", task=own_task, warm_examples=8, device="cpu")
    chosen = warm_examples(recipe := Recipe.of(profile))
    fast = build_warm_trainer(recipe, chosen, tmp_path)
    labels = next(iter(fast.train_dataset))["labels"]
    copied = fast.processing_class.decode([label for label in labels if label != -100])
    assert copied == " >>> look(key=2)<|end|> It is 7.<|end|>"
    ours, theirs = (
        gradients_of(build_warm_trainer(recipe.changed(trainer=kind), chosen, tmp_path))[0][0]
        for kind in ("fast", "stock")
    )
    assert (ours - theirs).norm() <= 1e-4 * theirs.norm() > 0


@pytest.mark.parametrize(("which", "limit"), [("caller", 64), ("player", 200), ("player", 45)])
def test_evaluation_plays_the_very_episodes_that_trl_does(which, limit, request, tmp_path):
    settings = {"trainer": "stock", "top_k": 1, "max_new_tokens": limit, "max_steps": 1}
    run = request.getfixturevalue(which)
    trainer, task = trainer_from(run, tmp_path, **settings)
    model, tokenizer = load_policy(run.profile.replace(start_from=str(run.folder), device="cpu"))
    seen = {}

    def note(original, rows, prompts, completions, ids):
        seen.update(rows=rows, completions=completions, ids=ids)
        seen["scores"] = original(rows, prompts, completions, ids)
        return seen["scores"]

    trl_hooks.REWARDS.wrap(trainer, note)
    trainer.train()
    (batch,) = reply_batches(
        model, tokenizer, Recipe(load_profile("tiny"), task), seen["rows"], Asking(limit)
    )
    replies = [batch[row] for row in range(len(batch))]
    assert [reply.token_ids for reply in replies] == seen["ids"]
    assert [reply.completion for reply in replies] == seen["completions"]
    assert all(0 in reply.by_model for reply in replies)
    scores = task.rubric(trainer.eos_token_ids).score(seen["rows"], replies)
    assert torch.allclose(torch.tensor(list(scores.values())).T, seen["scores"])


@pytest.mark.parametrize("settings", [{}, {"kl_coef": 0.1}], ids=str)
def test_the_fast_update_is_trls_and_a_tools_tokens_get_no_gradient(player, tmp_path, settings):
    def varied(completion_ids, **_):
        return [sum(ids) % 7 for ids in completion_ids]

    def prepared(kind):
        grpo = {"optim": "sgd"}
        trainer, _ = trainer_from(player, tmp_path, trainer=kind, grpo=grpo, **settings)
        trainer.reward_funcs[0] = varied
        return trainer

    turns, masked = [], []

    def note_turn(original, *arguments, **options):
        with torch.random.fork_rng([]):
            turns.append(original(*arguments, **options))
        return [list(ids) for ids in turns[-1][0]], None, None

    def note_gradient(original, *arguments, **options):
        log_probs, *others = original(*arguments, **options)
        if log_probs.requires_grad:
            log_probs.register_hook(masked[-1].append)
        return log_probs, *others

    fast = prepared("fast")
    trl_hooks.ONE_TURN.wrap(fast, note_turn)
    trl_hooks.LOSS.wrap(fast, lambda loss, m, batch: masked.append([batch]) or loss(m, batch))
    trl_hooks.LOG_PROBS.wrap(fast, note_gradient)
    ours = gradients_of(fast)
    assert not fast.fallbacks and len(turns) > 4
    for batch, gradient in masked:
        by_tool = (batch["tool_mask"] == 0) & (batch["completion_mask"] == 1)
        assert by_tool.any() and gradient.any() and not gradient[by_tool].any()

    stock = prepared("stock")
    assert type(stock) is GRPOTrainer
    trl_hooks.ONE_TURN.wrap(stock, lambda *_, **__: turns.pop(0))
    assert_same_training(ours, theirs := gradients_of(stock))
    assert ours[1][0]["entropy"] == pytest.approx(theirs[1][0]["entropy"], rel=1e-4)


def test_a_task_with_a_tool_goes_through_every_command(caller, cli):
    gently = ("--max-steps", 2, "--learning-rate", 1e-6)  # it trains every weight
    assert cli("train", "--from", caller.folder, *gently, "--output-dir", "run")[0] == 0
    assert any("\n[tool] " in sample["completion"] for sample in read_run("run").samples())
    result = evaluate("run", baseline="base", limit=10, shots=1, report="report.html")
    assert result.model.accuracy == 1 > result.baseline.accuracy
    assert "&gt;&gt;&gt; look(key=" in Path("report.html").read_text()

    pieces = []
    reply = Chat("run").say("test 3", pieces.append)
    assert reply.text.strip().startswith("It is") and "\n[tool] " in "".join(pieces)
    with pytest.raises(CourseError, match="tools and environment cannot be carried"):
        script("run", "script")


def test_an_environments_reward_and_state_reach_evaluation(player):
    result = evaluate(player.folder, max_new_tokens=200)
    for number, answer in enumerate(result.model.answers):
        is_there = answer.text.count("[tool] ok") == 1 + number % 3
        assert answer.scores["Walk"] == is_there and answer.correct == is_there
    assert 0 < result.model.accuracy < 1

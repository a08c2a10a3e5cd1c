"""A row, an episode and a mark are the same in training, in `evaluate` and in `compare`."""

import io
import time
from pathlib import Path

import pytest
from transformers import AutoTokenizer
from trl.chat_template_utils import parse_response

from course_utils import CourseError
from course_utils.evaluation import compare_runs, evaluate
from course_utils.models import allow_tool_calls
from course_utils.tasks import Task, ToolLimits, load_task, tool_call
from course_utils.training import train, warm_start

SMALL = {"batch_size": 2, "num_generations": 2, "max_new_tokens": 4}
SUMS = [{"question": f"What is {n} plus 1?", "answer": n + 1} for n in range(8)]


def test_a_check_sees_the_very_same_row():
    cells = [{"city": "Rome"}, {"day": 0.3}, (1, "a"), 2**70, 1.5, 1]
    rows = [{"question": f"Row {n}", "cell": cell} for n, cell in enumerate(cells)]
    seen = []
    task = Task(lambda split: rows, check=lambda text, row: text and seen.append(repr(row["cell"])))
    run = train("tiny", task=task, max_steps=3, **SMALL)
    in_training = set(seen)
    seen.clear()
    evaluate(run.folder, include_trained=True)
    assert in_training == set(seen) == set(map(repr, cells))


class Game:
    def __init__(self):
        self.episodes = 0

    def reset(self, bag, fault=None, **row):
        self.episodes += bag.pop()
        assert fault != "raise", "no such game"
        return {"observation": 1} if fault == "dict" else None

    def look(self) -> str:
        """Looks around."""
        return "nothing"

    def get_reward(self):
        return self.episodes


def games(*faults):
    rows = [{"question": f"Game {n}", "bag": [1], "fault": f} for n, f in enumerate(faults)]
    return Task(lambda split: rows, environment=Game)


def test_each_episode_has_a_new_environment_and_its_own_row_and_compare_keeps_the_tools(
    prompts_read,
):
    run = train("tiny", task=games(None, None), max_steps=3, **SMALL)
    assert [entry["reward"] for entry in run.metrics()] == [1, 1, 1]
    prompts_read.clear()
    found = compare_runs([run.folder, "tiny"], max_new_tokens=4, include_trained=True)
    assert [each.model.mean_reward for each in found.evaluations.values()] == [1, 1]
    assert prompts_read and all(">>> look()" in prompt for prompt in prompts_read)


@pytest.mark.parametrize(("fault", "cause"), [("raise", "no such game"), ("dict", "text or None")])
def test_an_environment_that_cannot_begin_is_named_and_the_steps_are_kept(fault, cause):
    task, in_order = games(None, None, None, fault), {"shuffle_dataset": False}
    with pytest.raises(CourseError, match=f"reset.*{cause}.*checkpoint-1 is kept"):
        train("tiny", task=task, max_steps=2, grpo=in_order, **SMALL)
    with pytest.raises(CourseError, match=cause):
        evaluate("tiny", task=task)


@pytest.mark.parametrize(
    "arguments",
    [
        {"left": [1, 2], "right": [3]},
        {"one": {"a": [1]}, "other": {"b": "x, y=2"}, "last": 'a "b", c=[1]'},
    ],
)
def test_the_short_form_of_a_call_is_read_as_it_was_written(arguments, tiny):
    tokenizer = allow_tool_calls(AutoTokenizer.from_pretrained(tiny))
    chat, call = [{"role": "user", "content": "Join."}], tool_call("join", **arguments)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    ids = tokenizer.apply_chat_template([*chat, call])["input_ids"][len(prompt) :]
    assert parse_response(tokenizer, ids, prefix=prompt)["tool_calls"] == call["tool_calls"]


@pytest.mark.parametrize("tries", [1, 10**9])
def test_a_tool_that_catches_everything_still_runs_out_of_time(tries):
    def stubborn():
        for _ in range(tries):
            try:
                time.sleep(9)
            except:  # noqa: E722
                continue
        return "done"

    with pytest.raises(RuntimeError, match="did not finish"):
        ToolLimits(seconds=0.05).applied_to(stubborn)()


def test_other_rows_are_read_by_the_tasks_own_columns():
    for name in ("train.csv", "test.csv"):
        Path(name).write_text("text,category\n" + "".join(f"Say {n}.,{n}\n" for n in range(4)))
    task = Task("train.csv", answer_column="category", check=lambda text, row: row["answer"] == "2")
    assert evaluate("tiny", task=task, dataset="test.csv").model.correct.count(True) == 1


def test_a_demonstration_can_read_the_rows_question():
    task = Task(
        lambda split: SUMS, demonstrate=lambda row: f"{row['question']}\n#### {row['answer']}"
    )
    assert warm_start("tiny", task=task).final_model.exists()
    assert evaluate("tiny", task=task, limit=2, shots=2).few_shot


def test_rows_that_were_trained_on_are_not_the_default_test():
    lines = [f"What is {n} plus 1?,{n + 1},{'test' if n < 3 else 'train'}" for n in range(10)]
    Path("marked.csv").write_text("\n".join(["question,answer,split", *lines]))
    Path("whole.csv").write_text("\n".join(["question,answer,other", *lines]))
    marked, whole = (
        train("tiny", dataset=f"{n}.csv", max_steps=1, **SMALL) for n in ("marked", "whole")
    )
    found = evaluate(marked.folder)
    assert (len(found.model.answers), found.train_overlap) == (3, 0)
    with pytest.raises(CourseError, match=r"trained on every row of whole\.csv"):
        evaluate(whole.folder)


def test_each_task_imports_the_helper_beside_it_as_it_is_now():
    def verdict(folder, written):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "own_helper.py").write_text(f"def check(text, row): return {written}")
        Path(folder, "task.py").write_text(
            "from course_utils.tasks import Task\nfrom own_helper import check\n"
            "task = Task(['Hi'], check=check)"
        )
        return load_task(f"{folder}/task.py:task").check("", {})

    assert [verdict("a", 1), verdict("b", 2), verdict("b", 3), verdict("a", 1)] == [1, 2, 3, 1]


def test_compare_sets_rewards_side_by_side_too(tiny_run):
    found = compare_runs(["tiny", tiny_run.folder], rewards=["length"], limit=4)
    assert " points (" in repr(found) and " in reward (" in repr(found)


def test_chat_names_piped_text_that_is_not_utf8(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"caf\xe9?\n"), "utf-8"))
    status, _, err = cli("chat", "tiny")
    assert status == 1 and "not UTF-8" in err

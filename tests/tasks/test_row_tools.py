"""Rows with tools of their own, calls in a chat's history, native calls, and the task `bfcl`."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from course_utils import CourseError
from course_utils.data import load_rows
from course_utils.evaluation import evaluate
from course_utils.models import allow_tool_calls, end_token_ids
from course_utils.models.sampler import as_reply
from course_utils.models.tool_chat import allow_tools_in
from course_utils.tasks import Task, calls_in, load_task, tool_call
from course_utils.tasks.bfcl import makes_the_accepted_calls
from course_utils.tasks.tools import with_calls_as_text
from course_utils.training import train
from tests.small_models import small_model


def schema(name, **properties):
    return {"name": name, "parameters": {"type": "object", "properties": properties}}


COUNT = schema("stock.count", item={"type": "string", "default": "pens"})
RAISE = schema("raise_price", share={"type": "number", "default": 0.3})
# It writes its calls as Granite does, and TRL does not know it.
JSON_TEMPLATE = (
    "{% if tools %}Tools: {{ tools | tojson }}\n{% endif %}{% for m in messages %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>\n"
    "{{ c.function | tojson }}\n</tool_call>{% endfor %}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


@pytest.mark.parametrize("as_cell", [list, json.dumps, lambda t: [{"function": t[0]}]])
def test_each_rows_tools_reach_the_template_in_training_as_in_evaluation(as_cell, prompts_read):
    Path("json.jinja").write_text(JSON_TEMPLATE)
    rows = [{"question": f"Use {t['name']}.", "tools": as_cell([t])} for t in (COUNT, RAISE)]
    rows.append({"question": "Say hello.", "tools": None})
    task = Task(lambda split: rows, check=lambda text, row: "1" in text, max_new_tokens=4)
    run = train("tiny", task=task, chat_template="json.jinja", batch_size=3, max_steps=1)
    prompts = set(prompts_read)
    assert sorted(p.count("parameters") for p in prompts) == [0, 1, 1]
    assert any('"default": 0.3}' in p and "pens" not in p and "Use raise" in p for p in prompts)

    prompts_read.clear()
    evaluate(run.folder, baseline="base", max_new_tokens=2, include_trained=True)
    assert len(prompts_read) == 6 and set(prompts_read) == prompts


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (None, '>>> stock.count(item="mugs")'),
        (
            JSON_TEMPLATE,
            '<tool_call>\n{"name": "stock.count", "arguments": {"item": "mugs"}}\n</tool_call>',
        ),
    ],
    ids=["short form", "json"],
)
def test_a_check_reads_a_call_alike_however_the_model_writes_it(template, written, tiny):
    model, tokenizer = small_model("llama", tiny)
    tokenizer.chat_template = template or tokenizer.chat_template
    seen = []
    task = Task([{"question": "Mugs?", "tools": [COUNT]}], check=lambda text, _: seen.append(text))
    (row,) = task.load()
    allow_tools_in(tokenizer, [row["prompt"]])
    prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
    assert "stock.count" in tokenizer.decode(prompt)
    ends = end_token_ids(model, tokenizer)
    ids = tokenizer.encode(written + tokenizer.eos_token, add_special_tokens=False)
    task.rubric(ends).score([row], [as_reply(tokenizer, row["prompt"], prompt, ids, ends)])
    assert calls_in(seen[0]) == [{"name": "stock.count", "arguments": {"item": "mugs"}}]


@pytest.mark.parametrize("content", ["", None])
def test_the_calls_in_a_chats_history_are_kept_and_shown(content, prompts_read):
    call = {"id": "c1", "function": {"name": "count", "arguments": '{"item": "pens"}'}}
    chat = [
        {"role": "user", "content": "How many pens are there?"},
        {"role": "assistant", "content": content, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "14"},
        {"role": "assistant", "content": "14"},
    ]
    file = write_lines("chat.jsonl", [{"messages": chat}])
    assert load_rows(file)[0]["prompt"][1] == tool_call("count", item="pens")
    train("tiny", dataset=file, batch_size=1, max_steps=1)
    assert '>>> count(item="pens")' in prompts_read[0]


def test_chats_that_end_in_a_call_are_judged_by_bfcls_check():
    chat = [{"role": "user", "content": "Mugs?"}, tool_call("stock.count", item="mugs")]
    file = write_lines("calls.jsonl", [{"messages": chat, "tools": [COUNT]}])
    with pytest.raises(CourseError, match="--task bfcl"):
        evaluate("tiny", dataset=file)
    assert evaluate("tiny", task="bfcl", dataset=file, max_new_tokens=4).model.accuracy == 0
    (row,) = load_rows(file)
    assert makes_the_accepted_calls(with_calls_as_text(chat[1]), row)
    assert not makes_the_accepted_calls(with_calls_as_text(tool_call("stock.count", item="x")), row)


def test_a_column_of_other_tools_is_left_alone_and_a_broken_schema_is_named():
    (row,) = load_rows([{"question": "Fix it.", "tools": ["saw", "glue"]}])
    assert row == {"prompt": [{"role": "user", "content": "Fix it."}], "tools": ["saw", "glue"]}
    with pytest.raises(CourseError, match="2, has tools that cannot be read"):
        load_rows([{"question": "A", "tools": [COUNT]}, {"question": "B", "tools": "[{'name"}])
    with pytest.raises(CourseError, match="1, has tools that cannot be read"):
        load_rows([{"question": "A", "tools": [COUNT | {"name": ""}]}])


ACCEPTED = [{"area": {"base": [10], "unit": ["sq. metres", ""], "at": [{"x": [1.5, 2]}, ""]}}]


@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        (tool_call("area", base=10), True),
        (tool_call("area", "I will work it out.", base=10.0, unit="SQ METRES", at={"x": 2}), True),
        (tool_call("area", base="10"), False),
        (tool_call("area", base=11), False),
        (tool_call("area", unit="sq. metres"), False),
        (tool_call("area", base=10, height=3), False),
        (tool_call("area", base=10, at={"x": 3}), False),
        (tool_call("volume", base=10), False),
        ({"tool_calls": tool_call("area", base=10)["tool_calls"] * 2}, False),
        ({"content": '{"name": "area", "arguments": {"base": 10}}'}, False),
    ],
)
def test_a_call_must_have_accepted_values(reply, is_right):
    assert makes_the_accepted_calls(with_calls_as_text(reply), {"accepted": ACCEPTED}) is is_right


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ("I cannot do that.", True),
        ("", False),
        (with_calls_as_text(tool_call("area")), False),
        ('<tool_call>\n{"name": "ar', False),
    ],
)
def test_where_no_tool_fits_the_reply_must_call_none(text, is_right):
    assert makes_the_accepted_calls(text, {"accepted": []}) is is_right


def first_accepted(value):
    if isinstance(value, dict):
        return {name: first_accepted(each[0]) for name, each in value.items() if each[0] != ""}
    return [first_accepted(each) for each in value] if isinstance(value, list) else value


def test_every_accepted_call_of_bfcl_passes_and_no_other_rows_does(public_rows):
    rows = public_rows("bfcl", "test")
    assert [row["level"] for row in rows] == [1] * 400 + [2] * 240
    assert '"dict"' not in json.dumps([row["prompt"] for row in rows])
    replies = [
        with_calls_as_text(tool_call(name, **first_accepted(arguments)))
        for row in rows[:400]
        for name, arguments in row["accepted"][0].items()
    ]
    assert all(map(makes_the_accepted_calls, replies, rows))
    assert not any(map(makes_the_accepted_calls, replies, rows[200:]))
    with pytest.raises(CourseError, match="testing only"):
        load_task("bfcl").load("train")


@pytest.mark.slow
def test_granites_own_calls_are_read():
    tokenizer = AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")
    template, chat = tokenizer.chat_template, [{"role": "user", "content": "Mugs?"}]
    assert allow_tool_calls(tokenizer).chat_template == template
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    call = tool_call("count", item="mugs")
    ids = tokenizer.apply_chat_template([*chat, call])["input_ids"][len(prompt) : -1]
    assert as_reply(tokenizer, chat, prompt, ids, [tokenizer.eos_token_id]).completion == [call]

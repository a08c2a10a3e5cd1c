"""llama.cpp and Ollama prompt an exported model as Transformers did in its run."""

import json
from datetime import date
from pathlib import Path

import pytest
from transformers import AutoTokenizer
from transformers.utils import get_json_schema

from course_utils.export import gguf, merge
from course_utils.models import allow_tool_calls
from course_utils.tasks import Task, tool_call
from course_utils.training import train, warm_start
from tests.export.families import save_family
from tests.export.servers import llama_cpp, ollama

QUESTION = {"role": "user", "content": "How many pens?"}
CHAT = [QUESTION, {"role": "assistant", "content": "14"}, {"role": "user", "content": "And ink?"}]
QUICK = {"model_name": "small", "max_steps": 1, "batch_size": 1, "max_new_tokens": 2}


def count(item: str, shelf: int) -> int:
    """Counts what is in stock.

    Args:
        item: What to count.
        shelf: Where to look.
    """
    return 14


TOOLS = [get_json_schema(count)]
del TOOLS[0]["function"]["return"]  # OpenAI's form of a tool has no place for it


def rendered(tokenizer, chat, **options):
    how = {"add_generation_prompt": True, "tokenize": False}
    return tokenizer.apply_chat_template(chat, **how, **options)


@pytest.mark.parametrize("server", ["llama.cpp", "ollama"])
@pytest.mark.parametrize(
    ("family", "template", "system_prompt", "options"),
    [
        ("qwen3", "qwen3", 'Put it in """ and {{ }}.', {"enable_thinking": False}),
        ("granite-4", "llama3_2", "Be brief.", {}),
    ],
)
def test_the_prompt_is_that_of_the_run(server, family, template, system_prompt, options):
    _, tokenizer = save_family(family, template)
    settings = {"system_prompt": system_prompt, "grpo": {"chat_template_kwargs": options}}
    file = gguf(train("tiny", trainer="stock", **QUICK, **settings).folder, "mine/m.gguf")
    assert f"{date.today():%d %b %Y}" not in Path("mine/Modelfile").read_text()
    chat = [{"role": "system", "content": system_prompt}, *CHAT]
    due = rendered(tokenizer, chat, **options).removeprefix(tokenizer.bos_token)
    if server == "ollama":
        with ollama(Path("mine/Modelfile")) as call:
            how = {"model": "mine", "stream": False, "options": {"num_thread": 1, "num_ctx": 1024}}
            reply = call("/api/chat", messages=CHAT, _debug_render_only=True, **how)
        prompt = reply["_debug_info"]["rendered_template"]
    else:
        with llama_cpp(file) as call:
            prompt = call("/apply-template", messages=chat)["prompt"]
    assert prompt.removeprefix(tokenizer.bos_token) == due


def test_calls_in_the_short_form_come_back_from_llama_cpp_as_text(cli):
    task = Task(
        lambda split: [{"question": "How many pens?", "answer": "14"}] * 400,
        tools=[count],
        demonstrate=lambda row: [tool_call("count", item="pens", shelf=3), "14"],
    )
    how = {"lora_rank": 0, "warm_examples": 400, "warm_batch_size": 2, "warm_learning_rate": 3e-3}
    run = warm_start("tiny", task=task, **how)
    gguf("tiny", "out/m.gguf")
    status, out, err = cli("gguf", run.folder, "--output", "out/m.gguf", "--overwrite")
    assert status == 0 and "llama-server" in out and "ollama" not in out
    assert "Ollama cannot" in err and "comes back as text" in err
    assert [path.name for path in Path("out").iterdir()] == ["m.gguf"]
    tokenizer = AutoTokenizer.from_pretrained(run.final_model)
    due = tokenizer.encode(rendered(tokenizer, [QUESTION], tools=TOOLS))
    with llama_cpp("out/m.gguf") as call:
        prompt = call("/apply-template", messages=[QUESTION], tools=TOOLS)["prompt"]
        assert call("/tokenize", content=prompt)["tokens"] == due
        reply = call("/v1/chat/completions", messages=[QUESTION], tools=TOOLS, max_tokens=40)
    assert reply["choices"][0]["message"]["content"].strip().startswith(">>> count(item=")


def test_a_models_own_tool_calls_reach_llama_cpp(capsys):
    _, tokenizer = save_family("qwen3")
    task = Task([{"question": "How many pens?", "answer": "14"}] * 8, tools=[count])
    file = gguf(train("tiny", task=task, trainer="stock", **QUICK).folder, "m.gguf")
    said = capsys.readouterr().err
    assert "Ollama cannot" in said and "as text" not in said and not Path("Modelfile").exists()
    result = {"role": "tool", "content": "14"}
    due = rendered(tokenizer, [QUESTION, tool_call("count", item="ink"), result], tools=TOOLS)
    function = {"name": "count", "arguments": json.dumps({"item": "ink"})}
    asked = {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}
    with llama_cpp(file) as call:
        assert call("/apply-template", messages=[QUESTION, asked, result], tools=TOOLS) == {
            "prompt": due
        }


def test_an_adapter_that_came_without_a_tokenizer_keeps_its_tools(tiny):
    """As the shipped adapters do."""
    task = Task([{"question": "How many pens?", "answer": "14"}] * 8, tools=[count])
    run = train("tiny", task=task, **QUICK | {"model_name": "tiny"})
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (run.final_model / name).unlink()
    merged = AutoTokenizer.from_pretrained(merge(run.folder, "merged"))
    due = allow_tool_calls(AutoTokenizer.from_pretrained(tiny))
    assert rendered(merged, CHAT, tools=TOOLS) == rendered(due, CHAT, tools=TOOLS)

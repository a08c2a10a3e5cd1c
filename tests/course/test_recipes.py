"""The programs in plain TRL that the lessons print, run where the course cannot be imported."""

import json
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from PIL import Image
from transformers import AutoTokenizer

from course_utils.algorithm import VARIANTS
from course_utils.data import write_bookings
from course_utils.models import allow_tool_calls, tiny_vision_model
from tests.course.checks import LESSONS, ROOT
from tests.export.test_script import WITHOUT_THE_COURSE

PROGRAM = re.compile(
    r"(?:Take it with you|A whole GRPO program)\n.*?```python\n(.*?)```", re.DOTALL
)
TRAINED = "assert trainer.state.global_step == 2\n"
HELPERS = """
def chats(*texts):
    return [[{"role": "assistant", "content": text}] for text in texts]
"""
SETTINGS = {variant.title: variant.trl_settings for variant in VARIANTS.values()}
# What must be true once each lesson's program has run.
AFTERWARDS = {
    "00": TRAINED
    + """
ids = [[trainer.processing_class.eos_token_id]] * 3 + [[-1]]
assert correct(chats("3 + 4 = 7", "17", "none", "7"), ids, ["7"] * 4) == [1, 0, 0, 0]
for weight in trainer.model.parameters():  # so that lessons 13 and 14 have an update to work on
    weight.data += 0.02 * weight.requires_grad
trainer.save_model()
""",
    "03": TRAINED
    + """
tried = chats(example[1]["content"], "<reasoning> </reasoning><answer>8</answer>", "<answer>")
assert correct(tried, ["7"] * 3) == strict_format(tried) == [1, 0, 0]
assert tag_count(tried) == [1, 1, 0.25]
""",
    "04": TRAINED
    + """
ids = [[trainer.processing_class.eos_token_id] * length for length in (12, 500, 1)]
assert right_within_budget(chats("7", "7", "8"), ids, ["7"] * 3) == [1, 0.5, 0]
""",
    "05": TRAINED + "assert trainer.state.log_history[0]['reward_std'] > 0",
    "09": TRAINED + f"assert variants == {json.dumps(SETTINGS)}",
    "10": TRAINED + "assert model.is_loaded_in_4bit and 'eval_reward' in trainer.evaluate()",
    "11": TRAINED
    + """
from transformers import TrainerControl
assert "kl" in trainer.state.log_history[0]
for kl, stops in ((0.1, False), (9.0, True)):
    StopOnBlowUp().on_log(config, trainer.state, control := TrainerControl(), {"kl": kl})
    assert control.should_training_stop is stops
""",
    "13": """
base = AutoModelForCausalLM.from_pretrained(TINY)
assert drift < 1e-3 < (base(**inputs).logits - before).abs().max()
""",
    "14": "assert sum(after) - sum(before) == fixed - broken and len(after) == 54 and 0 < p <= 1",
    "15": TRAINED
    + """
tried = chats(opening[-1]["content"], '{"name": "", "day": "", "people": ""}', "[1]", "{")
assert field_reward(tried, [example] * 4) == [1, 0.1, 0, 0] and len(rows) == 476
""",
    "18": TRAINED
    + """
call = {"role": "assistant", "content": "6", "tool_calls": [{"function": {"name": "multiply"}}]}
tried = [[call], [call, {"role": "tool", "content": "6"}], *chats("6")]
assert right_answer(tried, ["6"] * 3) == [0, 0, 1]
assert "tools/call_frequency" in trainer.state.log_history[0]
""",
    "19": TRAINED
    + """
# The tiny tokenizer begins "Yes" and "No" with the same token, so two digits stand in for them.
YES_AND_NO = [tokenizer.encode(digit, add_special_tokens=False)[-1] for digit in "78"]
scores = judged(chats("We prune networks.", "7", "7"), [rows[0]["abstract"]] * 3)
assert 0 < scores[0] < 1 and scores[0] != scores[1] == scores[2] and len(rows) == 4
""",
    "20": TRAINED
    + """
tried = chats("SELECT 1", "DROP TABLE t", "SELECT COUNT(*) FROM t WHERE river = 'Ebro'")
assert right_answer(tried, ["rivers"] * 3, [rows[0]["answer"]] * 3) == [0, 0, 1]
""",
    "21": TRAINED + "assert 'entropy' in trainer.state.log_history[0]",
    "22": TRAINED
    + """
ids = [[processor.tokenizer.eos_token_id]] * 3 + [[-1]]
assert right_count(chats("3.", "3 or 4", "13", "3"), ids, ["3"] * 4) == [1, 0, 0, 0]
trained = [name for name, weight in trainer.model.named_parameters() if weight.requires_grad]
assert trainer._is_vlm and all(".text_model." in name for name in trained)
""",
}


def write_wikisql(folder):
    table = {"id": "rivers", "header": ["River", "Km"], "rows": [["ebro", 930], ["loire", 1006]]}
    query = {"sel": 1, "agg": 3, "conds": [[0, 0, "ebro"]]}
    question = {"table_id": "rivers", "question": "How many are called Ebro?", "sql": query}
    folder.mkdir()
    (folder / "train.tables.jsonl").write_text(json.dumps(table))
    (folder / "train.jsonl").write_text("\n".join([json.dumps(question)] * 8))


def test_the_lesson_prints_the_program_that_was_measured():
    (printed,) = PROGRAM.findall("\n".join(c.source for c in nbformat.read(LESSONS[20], 4).cells))
    assert printed == (ROOT / "benchmarks" / "plain_trl_wikisql.py").read_text(encoding="utf-8")
    assert len(printed.splitlines()) < 100


@pytest.mark.slow
def test_they_run_in_order_on_the_tiny_model(tiny, tmp_path):
    programs = {
        path.name[:2]: found[1]
        for path in LESSONS
        for cell in nbformat.read(path, 4).cells
        if (found := PROGRAM.search(cell.source))
    }
    assert programs.keys() == AFTERWARDS.keys()
    write_bookings(tmp_path / "bookings.csv")
    write_wikisql(tmp_path / "data")
    (tmp_path / "abstracts.txt").write_text("We prune large networks.\n\n" * 4)
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.png")
    (tmp_path / "pictures.csv").write_text("question,image,answer\n" + "How many?,red.png,1\n" * 8)
    with_tools = shutil.copytree(tiny, tmp_path / "with-tools")
    allow_tool_calls(AutoTokenizer.from_pretrained(tiny)).save_pretrained(with_tools)
    for number, program in programs.items():
        program = re.sub(r'"\S+/SmolVLM\S+?"', repr(tiny_vision_model()), program)
        small = re.sub(
            r'"(HuggingFaceTB|ibm-granite)/\S+?"',
            "TINY",
            re.sub(r"(?<=max_steps=)\d+", "2", program),
        )
        small = re.sub(r'"Qwen/\S+?"', repr(str(with_tools)), small)
        whole = f"TINY = {str(tiny)!r}\n{HELPERS}{small}{AFTERWARDS[number]}\n"
        (tmp_path / f"lesson_{number}.py").write_text(whole, encoding="utf-8")
    imports = "".join(f"import lesson_{number}\n" for number in programs)
    command = [sys.executable, "-c", WITHOUT_THE_COURSE + imports]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]

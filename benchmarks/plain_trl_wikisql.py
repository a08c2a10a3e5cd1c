"""GRPO on WikiSQL's answers, in plain TRL. A folder with train.jsonl may be given instead."""

import json
import re
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from urllib.request import urlretrieve

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

ARCHIVE = "https://github.com/salesforce/WikiSQL/raw/7857cfd8aefc/data.tar.bz2"
SYSTEM = "You translate questions into SQLite. Reply with one SELECT query, and nothing else."
PROMPT = "Table t has these columns, each with an example:\n{}\n\nQuestion: {}\nSQL:"
AGGREGATES = ["{}", "MAX({})", "MIN({})", "COUNT({})", "SUM({})", "AVG({})"]
READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "data")
if not folder.exists():
    with tarfile.open(urlretrieve(ARCHIVE)[0]) as archive:
        archive.extractall(filter="data")
questions, tables = (
    [json.loads(line) for line in (folder / name).read_bytes().splitlines()]
    for name in ("train.jsonl", "train.tables.jsonl")
)
tables = {table["id"]: table for table in tables}


def compare(one, other):  # without case, spaces or punctuation
    one, other = (re.sub(r"[\W_]", "", text.lower()) for text in (one, other))
    return (one > other) - (one < other)


def run(query, table, values=(), blank=False):
    """The query's rows, or None if it fails. It can only read, and only for a moment."""
    columns = ", ".join(f'"{name}" NUMERIC COLLATE plain' for name in table["names"])
    cells = [[None if blank else cell for cell in row] for row in table["rows"]]
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.create_collation("plain", compare)
            database.execute(f"CREATE TABLE t ({columns})")
            database.executemany(f"INSERT INTO t VALUES ({','.join('?' * len(cells[0]))})", cells)
            database.set_authorizer(lambda action, *_: int(action not in READING))
            database.set_progress_handler(lambda: True, 1_000_000)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000)
            return repr(sorted(database.execute(query, values), key=repr))
        except (sqlite3.Error, ValueError):
            return None


rows = []
for each in questions:
    table, sql = tables[each["table_id"]], each["sql"]
    names = table["names"] = ["_".join(re.findall(r"\w+", h.lower())) for h in table["header"]]
    tests = " AND ".join(f'"{names[c]}" {"=><"[o]} ?' for c, o, _ in sql["conds"]) or "1"
    wanted = AGGREGATES[sql["agg"]].format(f'"{names[sql["sel"]]}"')
    answer = run(f"SELECT {wanted} FROM t WHERE {tests}", table, [c[2] for c in sql["conds"]])
    if answer not in (None, "[]", "[(None,)]", "[(0,)]"):  # from here on, only the answer is used
        columns = "\n".join(f"{n}: {c!s:.30}" for n, c in zip(names, table["rows"][0], strict=True))
        user = {"role": "user", "content": PROMPT.format(columns, each["question"])}
        chat = [{"role": "system", "content": SYSTEM}, user]
        rows.append({"prompt": chat, "table_id": each["table_id"], "answer": answer})


def right_answer(completions, table_id, answer, **_):
    queries = [re.sub(r"`{3}(sql)?", "", reply[0]["content"]) for reply in completions]
    return [  # SELECT 1 gives the same on a blank table, so it earns nothing
        float(run(query, tables[name]) == due and run(query, tables[name], blank=True) != due)
        for query, name, due in zip(queries, table_id, answer, strict=True)
    ]


has_bf16 = torch.cuda.is_bf16_supported(False) or torch.cpu._is_avx512_bf16_supported()
config = GRPOConfig(
    "wikisql-adapter",
    max_steps=40,
    num_generations=4,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    max_completion_length=40,
    temperature=1.2,
    learning_rate=1e-4,
    warmup_steps=5,
    bf16=False,
    activation_checkpointing=False,
    model_init_kwargs={"dtype": "bfloat16" if has_bf16 else "float32"},
)
lora = LoraConfig(r=8, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
model, data = "ibm-granite/granite-4.0-350m", Dataset.from_list(rows)
trainer = GRPOTrainer(model, right_answer, config, data, peft_config=lora)
# Given a slice in bf16, PyTorch on a CPU would copy the last layer's weights for every row.
trainer.model.lm_head.register_forward_pre_hook(lambda _, given: given[0].contiguous())
trainer.train()
trainer.save_model()

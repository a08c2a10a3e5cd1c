import json
import zipfile
from datetime import date

import openpyxl
import pandas as pd
import pytest

from course_utils import CourseError
from course_utils.data import load_rows
from course_utils.reading import records
from course_utils.tasks import Task

PAIRS = [("Café, or\ntea?", "007"), ("Why?", "NA"), ("Half?", "0.50")]
FRAME = pd.DataFrame(PAIRS, columns=["question", "answer"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")
JSONL = """{"question": "Caf\\u00e9, or\\ntea?", "answer": "007"}

{"Question": "Why?", "answer": "NA", "id": 3}
{"question": "Half?", "ANSWER": 0.50}"""


def pairs(source, **options):
    return [(r["prompt"][-1]["content"], r.get("answer")) for r in load_rows(source, **options)]


def written(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.replace("\n", "\r").encode("mac_roman")),
        *[("a.csv", CSV.encode(e)) for e in ("utf-16", "utf-16-le", "utf-32", "cp1252")],
        ("a.csv", "\n" + CSV.replace("question,answer", "Question , ANSWER") + ",\n"),
        ("a.csv", "Questions\nSaved on Monday, by me; twice\n\n" + CSV),
        ("a.csv", CSV.replace("Why?", "question,answer\nWhy?")),
        ("a.csv", FRAME.to_csv()),
        ("a.csv", FRAME.to_csv(sep=";", index=False).replace("0.50", "0,50")),
        ("a.csv", "sep=~\n" + FRAME.to_csv(sep="~", index=False)),
        ("a.csv", CSV.replace("question,answer", "Problem,Final answer")),
        *[(name, FRAME.to_csv(sep="\t", index=False)) for name in ("a.tsv", "a.txt", "a.csv")],
        ("a.jsonl", JSONL),
        ("a.json", JSONL),
        ("a.json", FRAME.to_json(orient="records", indent=2)),
        ("a.json", FRAME.to_json()),
        ("a.json", json.dumps({"version": 1, "data": FRAME.to_dict("records")})),
        ("a.parquet", FRAME.set_axis([5, 1, 9]).to_parquet()),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("a.") else "",
)
def test_every_form_gives_the_same_rows(tmp_path, name, content):
    assert pairs(written(tmp_path, name, content)) == PAIRS


def test_another_alphabet_is_guessed_aloud_or_named(tmp_path, warned):
    question = "Сколько яблок осталось у Маши, если она съела два из пяти?"
    path = written(tmp_path, "a.csv", f'question,answer\n"{question}",3'.encode("cp1251"))
    assert pairs(path, encoding="cp1251") == [(question, "3")] and not warned.text
    assert pairs(path) == [(question, "3")] and "--encoding" in warned.text


def test_a_workbook_gives_what_its_sheet_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes about the questions"])
    sheet = book.create_sheet("Quiz")
    answers = [7, "NA", 0.1 + 0.2, 0.4, 14.0, date(2024, 1, 5), True]
    for row in (["My quiz"], [], [None, "Question", "Answer"], *([None, "Q", a] for a in answers)):
        sheet.append(row)
    sheet["C4"].number_format, sheet["C7"].number_format = "000", "0%"
    book.save(path := tmp_path / "a.xlsx")
    shown = ["007", "NA", "0.3", "40%", "14", "2024-01-05", "true"]
    assert [answer for _, answer in pairs(path)] == shown

    book.copy_worksheet(sheet)["C5"] = "#DIV/0!"
    book.save(path)
    assert len(pairs(path, subset="quiz")) == 7
    for subset, message in ((None, "several sheets"), ("x", "no sheet"), ("Quiz Copy", "row 5")):
        with pytest.raises(CourseError, match=message):
            load_rows(path, subset=subset)


def test_prompts_alone(tmp_path):
    prompts = ["Say hi, please.", "Question"]
    expected = [{"prompt": [{"role": "user", "content": prompt}]} for prompt in prompts]
    for source in (
        prompts,
        written(tmp_path, "a.txt", "\n\n".join(prompts)),
        written(tmp_path, "a.json", json.dumps(prompts)),
    ):
        assert Task(source).load() == expected


def test_chosen_columns_and_the_others(tmp_path):
    lines = '{"Ask": "A", "key": 1, "answer": "x"}\n{"Ask": "B", "key": 2, "Test Cases": [0.5]}'
    rows = load_rows(written(tmp_path, "a.jsonl", lines), prompt_column="Ask", answer_column="KEY")
    assert [list(row.items())[1:] for row in rows] == [
        [("answer", "1"), ("original_answer", "x"), ("test_cases", None)],
        [("answer", "2"), ("original_answer", None), ("test_cases", [0.5])],
    ]


def test_a_chat_keeps_its_turns_and_its_own_system_prompt():
    roles = ("system", "user", "assistant", "user", "assistant")
    chat = [{"role": role, "content": str(n)} for n, role in enumerate(roles)]
    assert load_rows([{"messages": chat}], system_prompt="Ours") == [
        {"prompt": chat[:4], "answer": "4"}
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "question,answer\nHow many?,1,080\n", "line 2, has more cells"),
        ("a.csv", "sep=,\nTitle\nquestion,answer\nA,1\nB\n", "line 5, .* its answer"),
        ("a.csv", 'question,answer\n"A,1\nB,2\n', "line 2, .* quotes"),
        ("a.csv", "question,Answer,answer\nA,1,2\n", "two 'answer' columns"),
        ("a.csv", "query,problem,output\nA,B,C\n", "'query', 'problem' .* --prompt-column"),
        ("a.csv", "question;answer\nA;0,5\nB;1,080\n", "line 3: .* decimal"),
        ("a.csv", "question,answer,completions\nA,1,2\n", "TRL uses"),
        ("a.csv", "What is 1 + 1?,2\nWhat is 2 + 2?,4\n", "no 'question' column"),
        ("a.jsonl", '{"question": "A", "answer": 1}\n[1]\n', "line 2, is not an object"),
        ("a.jsonl", '{"question": "A", "answer": 1}\n{"question":\n\n', "line 2, is not valid"),
        ("a.jsonl", '{"question": "A", "answer": 1, "answer": 2}', "twice"),
        ("a.json", '[{"question": "A", "answer": null}]', "row 1, .* its answer"),
        ("a.json", '{"train": [{"q": "A"}], "test": [{"q": "B"}]}', "several lists"),
        ("a.json", "[" * 5000, "not valid JSON"),
        ("a.xlsx", CSV, "whole .xlsx file"),
        ("a.parquet", CSV, "whole .parquet file"),
        ("a.pdf", "", r"Save it as one of \.csv"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_doubtful_file_is_refused(tmp_path, name, content, message):
    with pytest.raises(CourseError, match=message):
        load_rows(written(tmp_path, name, content))


def test_the_size_limit_counts_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MOST_BYTES", 100_000)
    monkeypatch.setattr(records, "MOST_ROWS", 1000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 200_000)
    written(tmp_path, "a.csv", " " * 200_000)
    pd.concat([FRAME] * 400).to_parquet(tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.csv", "a.parquet"):
        with pytest.raises(CourseError, match="too large"):
            load_rows(name)


def test_a_files_splits_share_no_question_even_with_repeats(tmp_path):
    rows = "".join(f"Question {n % 100},1\n" for n in range(300))
    (tmp_path / "a.csv").write_text("question,answer\n" + rows)
    splits = [load_rows("a.csv", split) for split in ("train", "validation", "test")]
    assert sum(map(len, splits)) == len(load_rows("a.csv")) == 300
    assert sum(len({row["prompt"][0]["content"] for row in rows}) for rows in splits) == 100


def test_a_split_column_is_obeyed():
    rows = [{"question": f"Q{n}", "split": "Test" if n else "train"} for n in range(20)]
    assert pairs(rows, split="train") == [("Q0", None)] and len(pairs(rows, split="test")) == 19


def test_a_dataset_keeps_its_own_splits_and_carves_out_the_missing_ones(tmp_path):
    (tmp_path / "set").mkdir()
    many = pd.DataFrame({"problem": [f"Question {n}" for n in range(100)], "answer": "1"})
    many.to_parquet(tmp_path / "set" / "train.parquet")
    FRAME.rename(columns={"question": "problem"}).to_parquet(tmp_path / "set" / "test.parquet")
    train, validation = pairs("set"), pairs("set", split="validation")
    assert pairs("set", split="test") == PAIRS
    assert len(train) + len(validation) == len({*train, *validation}) == 100
    with pytest.raises(CourseError, match="no split 'dev'"):
        load_rows("set", "dev")


def test_a_hub_dataset_that_cannot_be_had(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    with pytest.raises(CourseError, match="Cannot load the dataset some/where"):
        load_rows("some/where")


def test_a_file_in_two_encodings_is_shown_as_it_was_read(tmp_path, warned):
    path = written(tmp_path, "a.csv", "question,answer\nCafé,1\n".encode() + b"Caf\xe9,2")
    load_rows(path)
    assert "CafÃ©" in warned.text
    with pytest.raises(CourseError, match="line 3, is not utf-8"):
        load_rows(path, encoding="utf-8")

"""Files in the shapes that people really have. Each is read as its owner sees it, or refused."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from course_utils import CourseError
from course_utils._console import warn_once
from course_utils.data import load_rows
from course_utils.reading import records
from course_utils.reading.sources import without_held_out
from course_utils.rewards import correctness_reward
from course_utils.tasks import Task

FILES = Path(__file__).with_name("files")
CHAT = [{"role": "user", "content": "2+2?"}]


@pytest.fixture(autouse=True)
def warnings_repeat():
    warn_once.cache_clear()


def questions(source, **options):
    return [row["prompt"][-1]["content"] for row in load_rows(source, **options)]


def answers(source, **options):
    return [row["answer"] for row in load_rows(source, **options)]


@pytest.mark.parametrize(
    ("name", "question", "answer"),
    [
        ("alpaca.jsonl", "Add the numbers.\n\n2, 2", "4"),
        ("choices.csv", "Which is prime?\nA) 4\nB) 6\nC) 7\nD) 8", "C"),
        ("question_number.csv", "2+2?", "4"),
        ("one_row_tests.jsonl", "Write f", "x"),
        ("sharegpt.jsonl", "2+2?", "4"),
        ("messages_model.jsonl", "2+2?", "4"),
        ("prompt_completion_chat.jsonl", "2+2?", "4"),
        ("several_answers.jsonl", "Capital of US?", ["Washington", "DC"]),
        ("line_break.xlsx", "Line one\nLine two", "4"),
    ],
)
def test_the_whole_question_and_its_answer(name, question, answer):
    row = load_rows(FILES / name)[0]
    assert (row["prompt"], row["answer"]) == ([{"role": "user", "content": question}], answer)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (
            "numbers.xlsx",
            "25%|33.3%|007|02134|02134-0001|3.33|$21.49|1/3|25%|25.0%|0.3|true|25%|25%|3",
        ),
        ("dates.xlsx", "04/03/2024|2-Jan|3:30 PM|15:30|26:30|March 2024"),
        ("float32.parquet", "0.1|3.3"),
        ("quoted_decimal_comma.csv", "0.5|2.5"),
        ("semicolon_list.csv", "2,3|2,3,5"),
        ("semicolon_units.csv", "0.5|12.5%|3.50 €|2.5 kg|1234.5"),
    ],
)
def test_answers_are_what_their_owner_sees(name, shown):
    assert answers(FILES / name) == shown.split("|")


@pytest.mark.parametrize(
    ("value", "look", "shown"),
    [
        (2.675, "0.00", "2.68"),
        (-1234.5, "#,##0.00_);(#,##0.00)", "-1,234.50"),
        (1234.5, "_-* #,##0.00\\ [$€-407]_-;\\-* #,##0.00", "1,234.50 €"),
        (1.5, "0.0#", "1.5"),
        (2.75, "# ?/?", "2 3/4"),
        (12345, "0.00E+00", "1.23E+04"),
        (1500000, '0.0,," m"', "1.5 m"),
        (datetime(2024, 3, 4, 9, 5), "[$-409]d mmm yy hh:mm;@", "4 Mar 24 09:05"),
        (7.25, "[<10]0.0;0", "7.25"),
    ],
)
def test_number_formats(tmp_path, warned, value, look, shown):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    book.active.append(["Q", value])
    book.active["B2"].number_format = look
    book.save(tmp_path / "a.xlsx")
    assert answers(tmp_path / "a.xlsx") == [shown]
    assert ("as they are stored" in warned.text) == look.startswith("[<")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("error_cells.csv", "line 2: #N/A"),
        ("label_problem.csv", "it has 'ticket', 'type'"),
        ("messages_label.jsonl", "'label' or the reply"),
        ("semicolon_three_places.csv", "line 2: .* 1,125"),
        ("unquoted_thousand.csv", "line 2: the answer 1,500"),
    ],
)
def test_doubt_gets_a_message(name, message):
    with pytest.raises(CourseError, match=message):
        load_rows(FILES / name)


@pytest.mark.parametrize(("last", "message"), [("Total,4", "is a total"), ("B,nan", "missing")])
def test_what_is_no_answer(tmp_path, last, message):
    (tmp_path / "a.csv").write_text(f"question,answer\nA,4\n{last}\n")
    with pytest.raises(CourseError, match=f"line 3.*{message}"):
        load_rows("a.csv")


def test_the_messages_advice_works():
    assert answers(FILES / "messages_label.jsonl", answer_column="messages") == ["4", "4"]
    columns = {"prompt_column": "ticket", "answer_column": "type"}
    assert answers(FILES / "label_problem.csv", **columns)[:2] == ["greeting", "problem"]


def test_options_in_a_list_are_lettered_and_so_is_an_answer_that_counts_them():
    rows = [{"question": "Red?", "choices": ["sky", "blood"], "answer": n} for n in (0, 1)]
    assert questions(rows)[0] == "Red?\n\nA) sky\nB) blood" and answers(rows) == ["A", "B"]


def test_a_passage_is_joined_and_other_text_gets_a_warning(warned):
    text = "Ann has four red apples."
    assert questions([{"question": "How many?", "context": text}]) == [f"{text}\n\nHow many?"]
    assert questions([{"question": "How many?", "explanation": text}]) and not warned.text
    rows = [{"question": "How many?", "scenario": text, "answer": 4}]
    assert questions(rows) == ["How many?"] and "'{question} {scenario}'" in warned.text


@pytest.mark.parametrize("column", [None, "reward_model", "reward_model.ground_truth"])
def test_a_nested_gold(column):
    rows = [{"prompt": CHAT, "reward_model": {"style": "rule", "ground_truth": "4"}}]
    assert answers(rows, answer_column=column) == ["4"]


def test_any_listed_answer_earns_the_reward():
    golds = answers(
        [{"q": "A", "answers": {"text": ["Washington", "DC"]}}, {"q": "B", "answers": 4}]
    )
    assert correctness_reward(["DC", "4"], golds) == [1, 1]
    assert correctness_reward(["Boston", "DC"], golds) == [0, 0]


def test_a_row_marked_as_anything_but_training_is_never_trained_on():
    path = FILES / "split_names.csv"
    assert [len(load_rows(path, split)) for split in ("train", "validation", "test")] == [2, 4, 3]
    assert [row["answer"] for row in without_held_out(Task(path).load())] == ["0", "1"]
    rows = [{"question": f"Q{n}", "split": "spare" if n else "train"} for n in range(20)]
    assert questions(rows, split="train") == ["Q0"]


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [
        ("a.csv", "question,answer\n", '"a",1\n', ""),
        ("a.jsonl", "", '{"question": "a"}\n', ""),
        ("a.json", "[", '{"question": "a"},', '{"question": "a"}]'),
    ],
)
def test_too_many_rows_are_refused_before_any_is_parsed(monkeypatch, name, start, row, end):
    monkeypatch.setattr(records, "MOST_ROWS", 100)
    Path(name).write_text(start + row * 99 + end)
    assert len(load_rows(name)) >= 99
    Path(name).write_text(start + row * 200 + end)
    monkeypatch.setattr("course_utils.reading.sources.read_text", None)
    with pytest.raises(CourseError, match="too large"):
        load_rows(name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_a_file_that_outgrows_the_memory_is_told_how_much_it_needs():
    Path("a.csv").write_text("question,answer\n" + "What is two plus two?,4\n" * 500_000)
    program = """
import chardet, psutil, resource
from course_utils.cli import main
chardet.detect(b"a")
room = psutil.Process().memory_info().vms + 100_000_000
resource.setrlimit(resource.RLIMIT_AS, (room, room))
main(["data", "a.csv"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "needs about 0.7 GB of memory" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("role", [" user ", "User.", "Human:", "\uff55\uff53\uff45\uff52"])
def test_a_role_is_known_however_it_is_typed(role, warned):
    assert load_rows([{"prompt": [{"role": role, "content": "2+2?"}]}])[0]["prompt"] == CHAT
    assert not warned.text


def test_an_unknown_role_is_refused():
    with pytest.raises(CourseError, match="'pupil'"):
        load_rows([{"prompt": [{"role": "pupil", "content": "2+2?"}]}])


@pytest.mark.parametrize(
    ("gold", "is_doubtful"), [("(5)", True), ("($1,200.50)", True), ("5-", True), ("(2,3)", False)]
)
def test_a_negative_as_accountants_write_it_is_refused(gold, is_doubtful):
    Path("a.csv").write_text(f'question,answer\nOne?,1\nLoss?,"{gold}"\n')
    if is_doubtful:
        with pytest.raises(CourseError, match="line 3: the answer"):
            answers("a.csv")
    else:
        assert answers("a.csv") == ["1", gold]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.csv", "question,answer\n2+2?,4"),
        ("a.jsonl", '{"question": "2+2?", "answer": 4}'),
        ("a.json", '[{"question": "2+2?", "answer": 4}]'),
    ],
)
def test_rows_pasted_with_their_code_fence_are_read(name, rows):
    Path(name).write_text(f"```{Path(name).suffix[1:]}\n{rows}\n```\n")
    assert (questions(name), answers(name)) == (["2+2?"], ["4"])


def test_a_row_of_dashes_does_not_turn_the_numbering_into_prompts():
    Path("a.csv").write_text("Question #,Question text,Answer\n-,,-\n1,2+2?,4\n2,3+3?,6\n")
    with pytest.raises(CourseError, match="line 2, has no text for its prompt"):
        load_rows("a.csv")


def test_text_that_looks_the_same_is_the_same_unless_it_is_wanted_exactly(tmp_path):
    typed = "Cafe\u0301 for\u00a02?"
    (tmp_path / "rows.csv").write_text(f"question,answer\n{typed},4\n", encoding="utf-8")
    assert questions("rows.csv") == ["Caf\u00e9 for 2?"]
    exact = Task(tmp_path / "rows.csv", exact_text=True)
    assert exact.load()[0]["prompt"][-1]["content"] == typed


def test_json_may_have_comments_and_trailing_commas(tmp_path):
    text = (
        '// mine\n[\n  {"question": "Is http://a.b, ] /* c */ a link?", "answer": 1,}, /* d */\n]'
    )
    (tmp_path / "rows.json").write_text(text)
    assert questions("rows.json") == ["Is http://a.b, ] /* c */ a link?"]


@pytest.mark.parametrize("number", ["1.", "1.0", "1E+00", "#1", "1)", "2.3"])
def test_a_questions_number_is_not_the_question_however_it_is_written(number, tmp_path):
    (tmp_path / "rows.csv").write_text(f"Question #,Question text,Answer\n{number},2+2?,4\n")
    assert questions("rows.csv") == ["2+2?"]

import pytest

from course_utils import CourseError, rewards
from course_utils.rewards import Tags
from course_utils.rewards.checker import require_golds

TIDY = "<reasoning>\n6 + 8\n= 14\n</reasoning>\n<answer>\n14\n</answer>"
MAKERS = [
    rewards.make_correctness_reward,
    rewards.make_integer_reward,
    rewards.make_strict_format_reward,
    rewards.make_soft_format_reward,
    rewards.make_tag_count_reward,
    rewards.make_trailing_text_reward,
    rewards.make_minimum_reasoning_reward,
]
# correct, integer, strict, soft, tag count, trailing text, minimum reasoning
TABLE = [
    (TIDY, [1, 1, 1, 1, 1, 0, 1]),
    (f" {TIDY}\n", [1, 1, 1, 1, 1, 0, 1]),
    (f"{TIDY} Thanks all", [1, 1, 0, 1, 1, -0.2, 1]),
    (f"{TIDY}<answer>-1,080</answer>{'x' * 50}", [0, 1, 0, 1, 0.5, -1, 1]),
    ("<reasoning></reasoning><answer>14.0</answer>", [1, 0, 0, 1, 1, 0, 0]),
    ("<reasoning>so so so</reasoning><answer></answer>", [0, 0, 0, 1, 1, 0, 0.2]),
    ("<answer>14</answer>", [1, 1, 0, 0, 0.5, 0, 0]),
    ("It is 14.", [1, 0, 0, 0, 0, 0, 0]),
    ("", [0, 0, 0, 0, 0, 0, 0]),
]


def scores(completion, tags):
    return [make(tags)(completions=[completion], answer=["14"], other=[0])[0] for make in MAKERS]


@pytest.mark.parametrize(("text", "expected"), TABLE)
def test_plain_chat_and_renamed_tags_score_alike(text, expected):
    renamed = text.replace("reasoning>", "work>").replace("answer>", "result>")
    assert scores(text, Tags()) == expected
    assert scores([{"role": "assistant", "content": text}], Tags()) == expected
    assert scores(renamed, Tags("work", "result")) == expected


def test_thinking_that_a_template_opened_or_moved_still_counts():
    full = TABLE[0][1]
    assert scores("6 + 8 = 14</think><answer>14</answer>", Tags("think", prefilled=True)) == full
    moved = {"reasoning_content": "6 + 8 = 14", "content": "<answer>14</answer>"}
    assert scores([moved], Tags("think")) == full
    assert scores("so far I have 14", Tags("think", prefilled=True)) == [0, 0, 0, 0, 0.25, 0, 0]


def test_strict_correctness_needs_a_marker():
    reward = rewards.make_correctness_reward(strict=True)
    assert reward(completions=["14", "#### 14"], answer=[14, 14]) == [0, 1]


def test_an_unreadable_gold_is_reported_and_earns_nothing(warned):
    assert rewards.correctness_reward(["??", "", "4"], ["??"] * 3) == [0, 0, 0]
    assert warned.text.count("'??' cannot be read") == 1
    with pytest.raises(CourseError, match=r"row 2 \('1/0'\)"):
        require_golds([{"answer": "1"}, {"answer": "1/0"}], "mine.csv")


def test_a_cut_off_completion_earns_nothing_and_escapes_no_penalty():
    reward = rewards.finished_only(lambda **_: [1, 1, -1, None], [2])
    assert reward(completion_ids=[[7, 2], [7], [7], []]) == [1, 0, -1, None]


def test_length_counts_tokens():
    lengths = [[0] * n for n in (0, 5, 10, 15, 99)]
    assert rewards.make_length_reward(10)(completion_ids=lengths) == [0, 0.5, 1, 0.5, 0]


def test_sentence_ending():
    texts = ["Done.", 'She said "go!"\n', "And then", "", "..."]
    assert rewards.sentence_ending_reward(texts) == [1, 1, 0, 0, 0]


def test_repetition():
    texts = ["a b c d", "", "a b A B a b"]
    assert rewards.make_repetition_reward()(texts) == [0, 0, -0.5]


def test_pairwise_compares_within_a_prompt_and_cancels_a_liking_for_first_place():
    prompts, texts = ["p", "q", "p", "p"], ["x", "xxxx", "xxx", "xx"]
    longer = rewards.make_pairwise_reward(lambda _, a, b: len(a) > len(b))
    assert longer(prompts, texts) == [0, 0.5, 1, 0.5]
    assert rewards.make_pairwise_reward(lambda *_: 1)(prompts, texts) == [0.5] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: Tags("<think>"),
        lambda: Tags("answer"),
        lambda: rewards.make_length_reward(0),
        lambda: rewards.make_minimum_reasoning_reward(words=-1),
    ],
)
def test_bad_settings(make):
    with pytest.raises(CourseError):
        make()

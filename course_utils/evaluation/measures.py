"""Measures besides accuracy: pass@k and the vote, the parts of a gain, and forgetting."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from course_utils.display.progress import progress
from course_utils.errors import CourseError, require_positive
from course_utils.evaluation.scores import Answer, Scores
from course_utils.evaluation.statistics import MeanComparison, pass_at_k
from course_utils.reading.text_files import read_text
from course_utils.rewards import check_answer
from course_utils.rewards.checker import read_gold
from course_utils.rewards.completions import without_thinking
from course_utils.rewards.numbers import NUMBER, plain, quantity, with_plain_fractions

_GENERAL_TEXT = Path(__file__).parents[1] / "assets" / "general_text.txt"
_MOST_TOKENS = 512


def _ballot(answer: Answer) -> Hashable | None:
    """What the text settles on, as the checker reads it, or None if it settles on nothing."""
    gold = read_gold(answer.gold)
    verdict = check_answer(answer.text, answer.gold, question=answer.question)
    if verdict.readable or (gold and gold.number):
        return verdict.value
    return " ".join(without_thinking(answer.text).casefold().split()).strip(" .") or None


def majority_credit(group: Sequence[Answer]) -> float:
    """1 if the commonest answer is right, and 0 if not. A tie is shared, as drawing lots would."""
    votes = defaultdict(list)
    for answer in group:
        if (ballot := _ballot(answer)) is not None:
            votes[ballot].append(bool(answer.correct))
    most = max(map(len, votes.values()), default=0)
    return fmean([fmean(marks) for marks in votes.values() if len(marks) == most] or [0.0])


@dataclass(frozen=True)
class Samples:
    """A group of sampled answers for each question."""

    groups: list[list[Answer]]

    @classmethod
    def of(cls, scores: Scores, size: int) -> "Samples":
        """Group the answers to rows that were each repeated `size` times running."""
        answers = scores.answers
        groups = [answers[start : start + size] for start in range(0, len(answers), max(size, 1))]
        if any(len(g) != size or len({a.question for a in g}) > 1 for g in groups):
            raise CourseError(f"These are not groups of {size}. Repeat each row that many times.")
        return cls(groups)

    @property
    def size(self) -> int:
        """The number of samples for each question."""
        return len(self.groups[0])

    def _chances(self, k: int) -> list[float]:
        return [pass_at_k(self.size, sum(bool(a.correct) for a in g), k) for g in self.groups]

    def pass_at(self, k: int) -> float:
        """Estimate the chance that at least one of `k` samples is right."""
        return fmean(self._chances(k))

    def pass_interval(self, k: int) -> tuple[float, float]:
        """The 95% interval of pass@k, for the choice of questions."""
        chances, firsts = self._chances(k), [group[0] for group in self.groups]
        if len(chances) < 2:
            return 0.0, 1.0
        low, high = Scores(firsts).interval_of(chances)
        return max(low, 0.0), min(high, 1.0)

    @property
    def majority_accuracy(self) -> float:
        """The share of questions on which the commonest answer is right."""
        return fmean(map(majority_credit, self.groups))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values, as `--json` prints them."""
        tries = sorted({self.size, *(2**power for power in range(self.size.bit_length()))})
        return {
            "pass_at_k": {str(k): self.pass_at(k) for k in tries},
            "majority_accuracy": self.majority_accuracy,
        }


@dataclass(frozen=True)
class GainSplit:
    """A gain and the three parts that add up to it, each a share of the rows with its interval."""

    total: MeanComparison
    finishing: MeanComparison
    format: MeanComparison
    correctness: MeanComparison


def mentions_gold(answer: Answer) -> bool:
    """Whether an answer is right, or has the gold anywhere in its text, even by chance.

    This is the kindest marking.
    """
    if answer.correct or (gold := read_gold(answer.gold)) is None:
        return bool(answer.correct)
    if gold.number is None:
        wanted, text = (" ".join(each.casefold().split()) for each in (gold.text, answer.text))
        return f" {wanted} " in f" {text} "
    numbers = map(quantity, NUMBER.finditer(with_plain_fractions(plain(answer.text))))
    return any(number is not None and number.value == gold.number.value for number in numbers)


def split_gain(
    before: Scores, after: Scores, *, token_limit: int, strict: bool = False
) -> GainSplit:
    """Mark both models three ways, each kinder than the last, and see where the gain goes.

    `total` is the gain when an answer must be right and finished within `token_limit`, as in
    training. `finishing` is what goes when any length will do. `format` is what goes next, when
    the gold may be anywhere in the text. `correctness` is what is left. Give greedy answers that
    had a generous limit. With `strict`, the first two markings want a marked answer.
    """
    require_positive(token_limit=token_limit)
    after.require_same_questions(before)

    def parts(answer: Answer) -> tuple[int, int, int, int]:
        right = bool(answer.strictly_correct if strict else answer.correct)
        in_time = right and not answer.cut_off and answer.tokens <= token_limit
        kindly = mentions_gold(answer)
        return in_time, in_time - right, right - kindly, kindly

    old, new = (zip(*map(parts, scores.answers), strict=True) for scores in (before, after))
    return GainSplit(*map(after.compare_values, old, new))


def general_passages(path: str | Path | None = None) -> list[str]:
    """The lines of a text file that have two words or more. By default, the packaged ones."""
    file = _GENERAL_TEXT if path is None else Path(path).expanduser()
    lines = read_text(file, None).splitlines() if file.is_file() else []
    passages = [line.strip() for line in lines if len(line.split()) > 1]
    if len(passages) < 2:
        raise CourseError(f"{file} has no passages. Give a text file with several, one a line.")
    return passages


def text_losses(model: Any, tokenizer: Any, passages: Sequence[str]) -> list[float]:
    """Each passage's mean loss in nats a token, read as plain text and not as a chat."""
    import torch

    model.eval()
    losses = []
    with torch.inference_mode(), progress("Reading general text", len(passages)) as advance:
        for passage in passages:
            ids = torch.tensor([tokenizer.encode(passage)[:_MOST_TOKENS]], device=model.device)
            losses.append(model(input_ids=ids, labels=ids).loss.item())
            advance(1)
    return losses

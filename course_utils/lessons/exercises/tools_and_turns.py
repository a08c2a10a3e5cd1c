"""The exercises of notebook 18."""

from typing import Any

from course_utils.lessons.exercises.framework import Exercise

__all__ = ["EPISODE_LOSS", "FINAL_WORDS", "QUICK_WIN"]

_CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "calculator"}}]}
_RESULT = {"role": "tool", "content": "743"}
_ANSWER = {"role": "assistant", "content": "Answer: 743"}


def episode_loss(log_probs: list[float], mask: list[int], advantage: float) -> float:
    own = [log_prob for log_prob, is_own in zip(log_probs, mask, strict=True) if is_own]
    return -advantage * sum(own) / len(own)


def ended_properly(messages: list[dict[str, Any]]) -> bool:
    return messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls")


def quick_win(guesses: list[int], secret: int) -> float:
    if secret not in guesses[:3]:
        return 0.0
    return 1.0 if len(guesses) <= 2 else 0.5


EPISODE_LOSS = Exercise(
    episode_loss,
    cases=[([-0.2, -0.4, -9.0, -0.6], [1, 1, 0, 1], 1.0), ([-1.0, -5.0, -7.0], [1, 0, 0], -0.5)],
    advice="Add up the log-probabilities where the mask is 1, and divide by the sum of the mask.",
    mistakes={
        lambda logs, _, a: -a * sum(logs) / len(logs): "that trains on the tool's tokens too.",
        lambda logs, mask, a: episode_loss(logs, mask, a) * sum(mask) / len(mask): (
            "divide by the number of the model's own tokens, or a long result weakens the update."
        ),
        lambda logs, mask, a: -episode_loss(logs, mask, a): (
            "a loss is made smaller, so it needs a minus sign."
        ),
    },
)

FINAL_WORDS = Exercise(
    ended_properly,
    cases=[([_CALL, _RESULT, _ANSWER],), ([_CALL, _RESULT],), ([_CALL],), ([_ANSWER],)],
    advice="Look at messages[-1]. Use .get('tool_calls'), since not every message has that key.",
    mistakes={
        lambda chat: chat[-1]["role"] == "assistant": "a call that was never run is no answer.",
        lambda chat: "tool_calls" not in chat[-1]: "a tool's result is not the model's answer.",
    },
)

QUICK_WIN = Exercise(
    quick_win,
    cases=[([1, 7], 7), ([1, 6, 7], 7), ([1, 5, 6, 7], 7), ([], 7), ([1, 7, 7], 7)],
    advice="Look in guesses[:3] first. Then look at len(guesses).",
    mistakes={
        lambda guesses, secret: max(quick_win(guesses, secret), 0.5 * (secret in guesses)): (
            "a model can make several calls in one turn, so a fourth guess must earn nothing."
        )
    },
)

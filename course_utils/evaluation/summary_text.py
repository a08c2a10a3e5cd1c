"""An evaluation's summary in words, as the terminal, the report and the model card give it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

Summary = Mapping[str, Any]  # from `Evaluation.to_dict`

_COLUMNS = {
    "Accuracy": ("accuracy", "{:.1%}"),
    "95% interval": ("accuracy_interval", "{0[0]:.1%} to {0[1]:.1%}"),
    "Strict": ("strict_accuracy", "{:.1%}"),
    "Cut off": ("cut_off", "{:.1%}"),
    "Tokens": ("mean_length", "{:.0f}"),
    "Reward": ("mean_reward", "{:.3f}"),
}


def short_name(name: str | Path) -> str:
    """A name without the folders above it, which are no business of whoever reads a report."""
    return Path(name).name if Path(name).is_absolute() else str(name)


def conditions(summary: Summary) -> list[str]:
    split = f", {summary['split']} split" if summary["split"] else ""
    tokens, prompt = summary["max_new_tokens"], summary["system_prompt"]
    return [
        f"{summary['n']} rows of {short_name(summary['dataset'])}{split}",
        f"Greedy, up to {tokens} tokens, system prompt {prompt!r}",
    ]


def _table(models: Mapping[str, Summary]) -> list[list[str]]:
    """A header, then a row for each model, with a column for whatever was measured."""
    shown = {
        title: (key, form)
        for title, (key, form) in _COLUMNS.items()
        if any(scores.get(key) is not None for scores in models.values())
    }

    def cell(value: Any, form: str) -> str:
        return "not scored" if value is None else form.format(value)

    return [["", *shown]] + [
        [name, *(cell(scores.get(key), form) for key, form in shown.values())]
        for name, scores in models.items()
    ]


def score_table(summary: Summary) -> list[list[str]]:
    models = {"Baseline": "baseline_", f"{summary.get('shots')}-shot": "few_shot_", "Model": ""}
    return _table(
        {
            name: {key: summary.get(prefix + key) for key, _ in _COLUMNS.values()}
            for name, prefix in models.items()
            if f"{prefix}cut_off" in summary
        }
    )


def runs_table(summaries: Mapping[str, Summary]) -> list[list[str]]:
    def gain(summary: Summary) -> str:
        gains = []
        if summary.get("gain") is not None:
            gains.append(_gain(summary, "", 100, "+.1f", " points"))
        if summary.get("reward_gain") is not None:
            gains.append(_gain(summary, "reward_", 1, "+.3f", " in reward"))
        return "; ".join(gains)

    gains = ["Gain", *map(gain, summaries.values())]
    return [[*row, last] for row, last in zip(_table(summaries), gains, strict=True)]


def _gain(summary: Summary, prefix: str, scale: int, form: str, unit: str) -> str:
    numbers = (summary[f"{prefix}gain"], *summary[f"{prefix}gain_interval"])
    gain, low, high = (format(scale * number, form) for number in numbers)
    return f"{gain}{unit} (95% interval {low} to {high}, p = {summary[f'{prefix}p_value']:.2g})"


def _sampled(summary: Summary, prefix: str) -> str:
    passes = ", ".join(f"pass@{k} {v:.1%}" for k, v in summary[f"{prefix}pass_at_k"].items())
    return f"{passes}; majority vote {summary[f'{prefix}majority_accuracy']:.1%}"


def findings(summary: Summary) -> list[str]:
    """A line for each comparison that was made."""
    lines = []
    if summary.get("gain") is not None:
        counts = f"{summary['fixed']} fixed, {summary['broken']} broken"
        lines.append(f"Gain: {_gain(summary, '', 100, '+.1f', ' points')}; {counts}")
    if summary.get("reward_gain") is not None:
        lines.append(f"Gain in mean reward: {_gain(summary, 'reward_', 1, '+.3f', '')}")
    for whose, prefix in (("baseline", "baseline_"), ("model", "")):
        if unreadable := summary.get(f"{prefix}unreadable"):
            lines.append(
                f"No single answer could be read in {unreadable} of the {whose}'s {summary['n']} "
                "replies, and they count as not right"
            )
        lines += [
            f"Not scored by {name}: {each['unscored']} of the {whose}'s {summary['n']} replies"
            for name, each in summary.get(f"{prefix}rewards", {}).items()
            if each["unscored"]
        ]
    if (paired := summary.get("reward_rows", summary["n"])) < summary["n"]:
        lines.append(f"Rewards can be compared on {paired} row(s), which were scored for both")
    if "reward_over_few_shot_gain" in summary:
        gain = _gain(summary, "reward_over_few_shot_", 1, "+.3f", "")
        lines.append(f"Gain in mean reward over the {summary['shots']}-shot prompt: {gain}")
    if "gain" in summary and "shots" not in summary:
        lines.append("A few-shot prompt, the cheap rival, was not tried. To try it, add --shots 4")
    if earlier := summary.get("earlier_stage"):
        lines.append(
            "That is the gain of all its stages of training together. For the last one alone, "
            f"give the stage before it, {earlier}, as --baseline"
        )
    if "over_few_shot_gain" in summary:
        gain = _gain(summary, "over_few_shot_", 100, "+.1f", " points")
        lines.append(f"Gain over the {summary['shots']}-shot prompt: {gain}")
    for name, prefix in (("Baseline", "baseline_"), ("Model", "")):
        if by_level := summary.get(f"{prefix}accuracy_by_level"):
            shares = ", ".join(f"{level}: {share:.0%}" for level, share in by_level.items())
            lines.append(f"{name}'s accuracy by level, {shares}")
        if f"{prefix}pass_at_k" in summary:
            drawn = f"{summary['samples']} samples at temperature {summary['temperature']:g}"
            lines.append(f"{name}, {drawn}: {_sampled(summary, prefix)}")
    if "forgetting" in summary:
        low, high = summary["forgetting_interval"]
        lines.append(
            f"Loss on general text: {summary['baseline_text_loss']:.3f} to "
            f"{summary['text_loss']:.3f} nats a token, a change of {summary['forgetting']:+.3f} "
            f"(95% interval {low:+.3f} to {high:+.3f}; above 0 is forgetting)"
        )
    elif "text_loss" in summary:
        lines.append(f"Loss on general text: {summary['text_loss']:.3f} nats a token")
    if summary.get("left_out"):
        lines.append(f"Left out of the test: {summary['left_out']} row(s) that were trained on")
    if summary.get("train_overlap"):
        lines.append(f"Warning: the model was trained on {summary['train_overlap']} of these rows")
    return lines

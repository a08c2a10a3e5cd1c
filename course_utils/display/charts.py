"""Charts of training runs, of evaluations and of merges."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter

from course_utils.display.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    MIST,
    ORANGE,
    PINK,
    Picture,
    course_figure,
)

Metrics = Sequence[Mapping[str, Any]]


def _plot_metric(axes: Any, metrics: Metrics, name: str, label: str) -> str:
    """Draw each step and a running mean, and say in words where that starts and ends."""
    steps = [entry["step"] for entry in metrics]
    values = pd.Series([entry[name] for entry in metrics], dtype=float)
    window = 10 if len(steps) >= 40 else 3  # a wide one would flatten a short run
    mean = values.rolling(window, min_periods=1).mean()
    axes.plot(steps, values, ".", color=BLUE, alpha=0.3, label="one step")
    axes.plot(steps, mean, color=BLUE, linewidth=2, label=f"mean of {window} steps")
    axes.set(xlabel="Training step", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return f"{label} goes from {mean.iloc[0]:.2f} to {mean.iloc[-1]:.2f}"


def reward_curve(metrics: Metrics, *, total_steps: int = 0, title: str = "Reward") -> Picture:
    """Draw a run's reward at each step, with a running mean."""
    with course_figure() as figure:
        axes = figure.subplots()
        summary = _plot_metric(axes, metrics, "reward", "Mean reward")
        axes.set(title=title, xlim=(0, max(total_steps, metrics[-1]["step"]) * 1.01))
        if all(0 <= (entry["reward"] or 0) <= 1 for entry in metrics):
            axes.set_ylim(-0.03, 1.03)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
        return Picture.of(figure, f"Reward against training step. {summary}.")


def metric_curves(metrics: Metrics, labels: Mapping[str, str]) -> Picture:
    """One panel for each logged metric in `labels`, which maps its name to an axis label."""
    rows, columns = (len(labels) + 3) // 4, min(len(labels), 4)
    with course_figure(height=0.9 + 1.8 * rows) as figure:
        summaries = []
        for place, (name, label) in enumerate(labels.items(), start=1):
            axes = figure.add_subplot(rows, columns, place)
            summaries.append(_plot_metric(axes, metrics, name, label))
            if columns < 4 and max(map(len, labels)) < 25:  # TRL's name for it, if there is room
                axes.set_title(name, fontsize=9, family="monospace")
        return Picture.of(figure, f"Metrics against training step. {'. '.join(summaries)}.")


def run_curves(
    runs: Mapping[str, Sequence[Metrics]],
    labels: Mapping[str, str],
    *,
    orange: str = "",
    targets: Mapping[str, float] | None = None,
    unsmoothed: Collection[str] = (),
) -> Picture:
    """Draw a panel for each metric in `labels`, with a curve for each named set of runs.

    A set is drawn as its mean, and a band from its lowest seed to its highest. The set named in
    `orange` is the one that went badly. `targets` puts a level line on the panels that it names.
    """
    with course_figure(height=3.1) as figure:
        summaries = []
        panels = figure.subplots(1, len(labels), squeeze=False)[0]
        for axes, (metric, label) in zip(panels, labels.items(), strict=True):
            looks = cycle([(BLUE, "-"), (GREEN, ":"), (PINK, "-."), (GREY, "--"), (INK, ":")])
            for name, seeds in runs.items():
                colour, dashes = (ORANGE, "--") if name == orange else next(looks)
                each = [{entry["step"]: entry.get(metric) for entry in seed} for seed in seeds]
                window = 1 if metric in unsmoothed else 5
                values = pd.DataFrame(each, dtype=float).T.rolling(window, 1).mean()
                mean = values.mean(axis=1)
                axes.plot(mean, color=colour, linewidth=2, linestyle=dashes, label=name)
                if len(runs) < 5:  # more bands than that merge into one grey
                    band = (values.index, values.min(axis=1), values.max(axis=1))
                    axes.fill_between(*band, color=colour, alpha=0.15, linewidth=0)
                summaries.append(f"{label}, {name}: from {mean.iloc[0]:.2f} to {mean.iloc[-1]:.2f}")
            if targets and metric in targets:
                axes.axhline(targets[metric], color=GREY, linewidth=1, label="target")
            axes.set(xlabel="Training step", ylabel=label)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=5)
        return Picture.of(figure, f"Curves against training step. {'. '.join(summaries)}.")


def accuracy_bars(results: Mapping[str, tuple[Any, Any]]) -> Picture:
    """Accuracy with its 95% interval, for each label's (before, after) pair of `Scores`."""
    with course_figure(height=1.1 + 0.62 * len(results)) as figure:
        axes = figure.subplots()
        for place, pair in enumerate(results.values()):
            looks = zip(pair, (-0.2, 0.2), (GREY, BLUE), ("before", "after"), strict=True)
            for scores, offset, colour, name in looks:
                y, (low, high) = place + offset, scores.accuracy_interval
                axes.barh(y, scores.accuracy, 0.36, color=colour, label=None if place else name)
                axes.plot([low, high], [y, y], color="black", marker="|", linewidth=1)
                axes.text(high + 0.012, y, f"{scores.accuracy:.0%}", va="center")
        axes.set_yticks(range(len(results)), list(results))
        axes.set(xlim=(0, 1.08), xlabel="Accuracy, with its 95% interval")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.grid(False)
        axes.invert_yaxis()
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
        alt = "; ".join(
            f"{label}: {before.accuracy:.0%} before, {after.accuracy:.0%} after"
            for label, (before, after) in results.items()
        )
        return Picture.of(figure, f"Bars of accuracy before and after training. {alt}.")


def accuracy_intervals(results: Mapping[str, Any], grey: Collection[str] = ()) -> Picture:
    """Accuracy with its 95% interval, for each named `Scores`. Blue, unless named in `grey`."""
    with course_figure(height=0.8 + 0.4 * len(results)) as figure:
        axes = figure.subplots()
        for y, (name, scores) in enumerate(results.items()):
            low, high = scores.accuracy_interval
            axes.barh(y, scores.accuracy, 0.7, color=GREY if name in grey else BLUE)
            axes.plot([low, high], [y, y], color="black", marker="|", linewidth=1)
            axes.text(high + 0.012, y, f"{scores.accuracy:.0%}", va="center")
        axes.set_yticks(range(len(results)), list(results))
        axes.set(xlim=(0, 1.08), xlabel="Accuracy, with its 95% interval")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.grid(False)
        axes.invert_yaxis()
        alt = "; ".join(f"{name}: {scores.accuracy:.0%}" for name, scores in results.items())
        return Picture.of(figure, f"Bars of accuracy. {alt}.")


def outcome_grid(before: Sequence[bool], after: Sequence[bool]) -> Picture:
    """One mark for each question, by what training did to it."""
    pairs = list(zip(before, after, strict=True))
    outcomes = {
        "fixed": ((False, True), BLUE, "^"),
        "broken": ((True, False), ORANGE, "v"),
        "right both times": ((True, True), GREY, "o"),
        "wrong both times": ((False, False), GREY, "x"),
    }
    columns, drawn, counts = 40, 0, []
    with course_figure(height=0.9 + 0.2 * (len(pairs) // columns + 1)) as figure:
        axes = figure.subplots()
        for name, (pair, colour, marker) in outcomes.items():
            places = range(drawn, drawn + pairs.count(pair))
            drawn += len(places)
            counts.append(f"{len(places)} {name}")
            x, y = [p % columns for p in places], [-(p // columns) for p in places]
            axes.scatter(x, y, s=42, color=colour, marker=marker, label=counts[-1])
        axes.set_title("One mark for each test question")
        axes.margins(0.02, 0.09)
        axes.set_axis_off()
        figure.legend(loc="outside lower center", ncols=4)
        return Picture.of(figure, f"A grid with one mark for each question: {', '.join(counts)}.")


def seed_panels(runs: Mapping[str, Sequence[Metrics]], metric: str, label: str) -> Picture:
    """A panel for each named set of runs, on one scale: every seed in grey, and their mean."""
    with course_figure(height=2.7) as figure:
        panels = figure.subplots(1, len(runs), sharey=True, squeeze=False)[0]
        summaries = []
        for axes, (name, seeds) in zip(panels, runs.items(), strict=True):
            each = [{entry["step"]: entry.get(metric) for entry in seed} for seed in seeds]
            values = pd.DataFrame(each, dtype=float).T.rolling(9, 1).mean()
            axes.plot(values, color=GREY, linewidth=0.8, alpha=0.6)
            mean = values.mean(axis=1)
            axes.plot(mean, color=BLUE, linewidth=2.2)
            axes.set(title=name, xlabel="Training step")
            summaries.append(f"{name}: from {mean.iloc[0]:.2f} to {mean.iloc[-1]:.2f}")
        panels[0].set_ylabel(label)
        return Picture.of(figure, f"{label}, for each seed and on average. {'; '.join(summaries)}.")


def seed_dots(
    shares: Mapping[str, Sequence[float]], xlabel: str, *, start: float, rival: float | None = None
) -> Picture:
    """A dot for each seed and a bar at their mean, with lines at the start and a prompt's score."""
    with course_figure(height=1.2 + 0.36 * len(shares)) as figure:
        axes = figure.subplots()
        for y, values in enumerate(shares.values()):
            dots = axes.plot(values, [y] * len(values), "o", color=BLUE, alpha=0.55)
            bar = axes.plot(fmean(values), y, "|", color=INK, markersize=18, markeredgewidth=2)
        lines = [axes.axvline(start, color=GREY, linestyle="--")]
        if rival is not None:
            lines.append(axes.axvline(rival, color=GREY, linestyle=":"))
        axes.set_yticks(range(len(shares)), list(shares))
        axes.set(xlabel=xlabel, ylim=(len(shares) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        names = ["one seed", "mean", "before training", "few-shot prompt"][: 2 + len(lines)]
        figure.legend([*dots, *bar, *lines], names, loc="outside upper left", ncols=4)
        listed = "; ".join(f"{n}: {min(v):.0%} to {max(v):.0%}" for n, v in shares.items())
        return Picture.of(figure, f"Dots. {xlabel}, from a start of {start:.0%}. {listed}.")


def magnitudes(series: Mapping[str, Any]) -> Picture:
    """Draw how large the numbers in two named arrays are, on a logarithmic axis."""
    bins = np.logspace(-7, 1, 65)
    with course_figure(height=2.8) as figure:
        axes, medians = figure.subplots(), []
        for (name, values), colour, hatch in zip(
            series.items(), (GREY, BLUE), ("", "//"), strict=True
        ):
            sizes = np.abs(np.ravel(values))
            shares = np.histogram(sizes, bins)[0] / len(sizes)
            axes.stairs(shares, bins, fill=True, alpha=0.55, color=colour, hatch=hatch, label=name)
            medians.append(f"{name}: median {np.median(sizes):.2g}")
        axes.set(xscale="log", xlabel="Size of a number, ignoring its sign", ylabel="Share")
        # The usual labels are typeset as mathematics, which the course's style switches off.
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="upper left")
        return Picture.of(figure, f"Histograms of sizes. {'; '.join(medians)}.")


def rounding_diagram(weights: Any, update: float, step: float) -> Picture:
    """Each weight's path when an update is added before, or after, rounding to a grid."""
    rounded = np.round(np.asarray(weights) / step) * step
    starts = {"Add to the original, then round": weights, "Add to the rounded, then round": rounded}
    with course_figure(height=3.3) as figure:
        panels, said = figure.subplots(1, 2, sharey=True), []
        for axes, (title, start) in zip(panels, starts.items(), strict=True):
            end = np.round((np.asarray(start) + update) / step) * step
            x, moved = np.arange(1, len(end) + 1), ~np.isclose(end, rounded)
            axes.vlines(x, start, np.asarray(start) + update, color=INK, label="the update")
            axes.scatter(x, start, color=GREY, s=16, label="where it starts")
            axes.scatter(
                x[~moved], end[~moved], 70, "none", edgecolors=GREY, label="saved: as before"
            )
            axes.scatter(x[moved], end[moved], 70, BLUE, marker="^", label="saved: one level up")
            levels = np.unique([*rounded, *end, 0])
            axes.hlines(levels[1:] - step / 2, 0.5, len(x) + 0.5, GREY, ":", label="a boundary")
            axes.set(title=title, xlabel="Weight number", xticks=x, yticks=levels)
            said.append(f"{title}: {moved.sum()} of {len(x)} weights move")
        panels[0].set_ylabel("Value (solid lines are levels)")
        for axes in panels:
            axes.grid(axis="y", color=GREY, linewidth=0.5)
            axes.xaxis.grid(False)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        return Picture.of(figure, f"Weights on a grid of levels. {'. '.join(said)}.")


def padding_grids(lengths: Sequence[int], new_tokens: int = 3) -> Picture:
    """A batch of prompts padded on the left and on the right, with where new tokens go."""
    width, kinds = max(lengths), ("pad", "text", "new")
    with course_figure(height=1 + 0.32 * len(lengths)) as figure:
        for axes, side in zip(figure.subplots(1, 2), ("left", "right"), strict=True):
            prompts = [[0] * (width - length) + [1] * length for length in lengths]
            grid = [(p if side == "left" else p[::-1]) + [2] * new_tokens for p in prompts]
            colours = ListedColormap([MIST, GREY, BLUE])
            axes.pcolormesh(grid, cmap=colours, vmin=0, vmax=2, edgecolors="white", linewidth=2)
            for (y, x), kind in np.ndenumerate(grid):
                ink = "white" if kind else INK
                axes.text(
                    x + 0.5, y + 0.5, kinds[kind], color=ink, size=7, ha="center", va="center"
                )
            axes.set(title=f"Padded on the {side}", xlabel="Position", ylabel="Prompt")
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set_visible(False)
        return Picture.of(
            figure,
            "Two grids of tokens. Padded on the left, every prompt touches its new tokens. Padded "
            "on the right, padding lies between each shorter prompt and its new tokens.",
        )


def gain_parts(splits: Mapping[str, Any]) -> Picture:
    """A panel for each named `GainSplit`: its total and three parts, with their intervals."""
    parts = {
        "whole gain": ("total", GREY),
        "finishing in time": ("finishing", ORANGE),
        "format": ("format", GREEN),
        "real correctness": ("correctness", BLUE),
    }
    with course_figure(height=2.7) as figure:
        panels = figure.subplots(1, len(splits), sharex=True, sharey=True, squeeze=False)[0]
        said = []
        for axes, (title, split) in zip(panels, splits.items(), strict=True):
            for y, (name, colour) in enumerate(parts.values()):
                part = getattr(split, name)
                axes.barh(y, 100 * part.gain, 0.65, color=colour)
                axes.plot(100 * np.array(part.interval), [y, y], color="black", marker="|", lw=1)
            axes.axvline(0, color=INK, linewidth=0.8)
            axes.set(title=title, xlabel="Gain in points")
            axes.set_yticks(range(len(parts)), list(parts))
            axes.yaxis.grid(False)
            gains = (f"{k} {100 * getattr(split, n).gain:+.0f}" for k, (n, _) in parts.items())
            said.append(f"{title}: {', '.join(gains)}")
        panels[0].invert_yaxis()
        return Picture.of(figure, f"Bars of gains in points, with intervals. {'. '.join(said)}.")


def pass_curves(samples: Mapping[str, Any]) -> Picture:
    """pass@k against k, for the `Samples` of a model before training and after."""
    with course_figure() as figure:
        axes, said = figure.subplots(), []
        for (name, drawn), look in zip(samples.items(), cycle([(GREY, "o--"), (BLUE, "s-")])):
            tries = range(1, drawn.size + 1)
            passes = [drawn.pass_at(k) for k in tries]
            axes.plot(tries, passes, look[1], color=look[0], markersize=4, label=name)
            low, high = zip(*map(drawn.pass_interval, tries), strict=True)
            axes.fill_between(tries, low, high, color=look[0], alpha=0.15, linewidth=0)
            axes.set_xticks(tries[:: drawn.size // 17 + 1])
            said.append(f"{name}: from {passes[0]:.0%} to {passes[-1]:.0%}")
        axes.set(xlabel="Tries, k", ylabel="pass@k, with its 95% interval", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower right")
        return Picture.of(figure, f"pass@k against the number of tries. {'; '.join(said)}.")

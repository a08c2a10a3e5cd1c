"""Pictures of ideas: the loop that returns in every lesson, and three methods side by side."""

from collections.abc import Collection

from matplotlib.patches import FancyBboxPatch

from course_utils.display.style import BLUE, GREY, INK, MIST, Picture, course_figure
from course_utils.errors import CourseError

_STAGES = {
    "sample": "the model writes\nseveral answers\nto one question",
    "score": "a reward function\ngives each answer\na number",
    "compare": "each answer is set\nagainst its own\ngroup's average",
    "update": "better answers\nbecome likelier,\nworse ones rarer",
}

_METHODS = {
    "PPO": (("policy", "critic", "reference", "reward model"), "its own fresh samples"),
    "DPO": (("policy", None, "reference", None), "fixed pairs, made beforehand"),
    "GRPO": (
        ("policy", None, "reference\n(optional)", "reward model\nor a function"),
        "its own fresh samples,\nin groups",
    ),
}


def loop_diagram(lit: Collection[str] = tuple(_STAGES)) -> Picture:
    """Draw the loop of sample, score, compare and update, with the stages in `lit` picked out."""
    lit = [lit] if isinstance(lit, str) else lit
    if unknown := set(lit) - _STAGES.keys():
        raise CourseError(f"The loop has no stage {unknown.pop()!r}. It has {', '.join(_STAGES)}.")
    arrow = {"arrowstyle": "-|>", "color": GREY, "linewidth": 1.6, "mutation_scale": 15}
    with course_figure(height=2.1) as figure:
        axes = figure.subplots()
        axes.set(xlim=(-0.46, 3.46), ylim=(-0.45, 1.08))
        axes.set_axis_off()
        for x, (name, meaning) in enumerate(_STAGES.items()):
            fill, ink = (BLUE, "white") if name in lit else (MIST, INK)
            axes.add_patch(
                FancyBboxPatch((x - 0.36, 0.04), 0.72, 0.92, "round,pad=0.04", color=fill)
            )
            title = f"{x + 1}  {name.capitalize()}"
            axes.text(x, 0.8, title, color=ink, size=12, weight="bold", ha="center", va="center")
            axes.text(x, 0.35, meaning, color=ink, ha="center", va="center")
            if x:
                axes.annotate("", (x - 0.4, 0.5), (x - 0.6, 0.5), arrowprops=arrow)
        axes.plot([3, 3, 0], [-0.03, -0.28, -0.28], color=GREY, linewidth=1.6)
        axes.annotate("", (0, 0), (0, -0.28), arrowprops=arrow | {"shrinkA": 0})
        again = "again, with new questions and a slightly better model"
        axes.text(1.5, -0.28, again, ha="center", va="center", backgroundcolor="white")
        alt = "The GRPO loop: sample, score, compare, update, and back to sample."
        return Picture.of(figure, alt if len(lit) == 4 else f"{alt} Lit: {', '.join(lit)}.")


def methods_diagram() -> Picture:
    """The models that PPO, DPO and GRPO each hold in memory, and what each learns from."""
    with course_figure(height=2.9) as figure:
        axes = figure.subplots()
        axes.set(xlim=(-1, 5.3), ylim=(2.5, -0.85))
        axes.set_axis_off()
        for x, heading in ((0.5, "Trained"), (2.5, "Frozen"), (4.45, "Learns from")):
            axes.text(x, -0.62, heading, weight="bold", ha="center", va="center")
        for y, (method, (models, data)) in enumerate(_METHODS.items()):
            axes.text(-0.98, y, method, size=12, weight="bold", va="center")
            axes.text(4.45, y, data, ha="center", va="center")
            for x, model in enumerate(models):
                if model:
                    fill, ink = (BLUE, "white") if x < 2 else (MIST, INK)
                    corner = (x - 0.42, y - 0.33)
                    axes.add_patch(FancyBboxPatch(corner, 0.84, 0.66, "round,pad=0.04", color=fill))
                    axes.text(x, y, model, color=ink, ha="center", va="center")
        return Picture.of(
            figure,
            "PPO trains a policy and a critic, beside a frozen reference and reward model. DPO "
            "trains a policy beside a frozen reference, on fixed pairs. GRPO trains a policy "
            "alone, with an optional reference, and a reward model or function.",
        )

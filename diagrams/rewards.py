"""Lessons 02 to 05: data, rewards, and how rewards go wrong."""

from matplotlib.patches import Ellipse

from course_utils.display.style import BLUE, INK, ORANGE
from diagrams.sheet import BAD, FROZEN, OPEN, PALE, PALE_BAD, PLAIN, STRONG, Sheet, diagram


@diagram(height=23)
def where_columns_go(sheet: Sheet) -> None:
    sheet.heading(1, 1.8, "One row of data")
    prompt = sheet.box(1, 4, (19, 6.5), "prompt|What is 3 plus 4?", OPEN)
    answer = sheet.box(1, 14.5, (19, 6.5), "answer|7", OPEN)
    model = sheet.box(26, 4, (12, 6.5), "The model", STRONG)
    completion = sheet.box(44, 4, (18, 6.5), "completion|3 + 4 = 7", PALE)
    function = sheet.box(44, 14.5, (18, 6.5), "Your reward\nfunction")
    reward = sheet.box(68, 14.5, (11, 6.5), "reward|1.0", PALE)
    for start, end in (
        (prompt, model),
        (model, completion),
        (answer, function),
        (function, reward),
    ):
        sheet.arrow(start.right, end.left)
    sheet.arrow(completion.bottom, function.top)
    sheet.text(32, 15.6, "The model never\nsees this column.")


@diagram(height=24)
def two_splits(sheet: Sheet) -> None:
    templates = ["… buys b more.", "… finds b more.", "… is given b.", "… wins b more."]
    sheet.heading(1, 1.8, "Template")
    sheet.heading(31.8, 1.8, "A random split", "center")
    sheet.heading(64.8, 1.8, "A split by template", "center")
    for row, (template, chosen) in enumerate(zip(templates, (2, 0, 3, 1), strict=True)):
        y = 4 + 3.5 * row
        sheet.text(1, y + 1.5, template, "left")
        for x, tested in ((18, [n == chosen for n in range(4)]), (51, [row == 3] * 4)):
            labels = ["test" if each else "train" for each in tested]
            sheet.cells(x, y, (7, 3), labels, [STRONG if each else PLAIN for each in tested])
    sheet.text(31.8, 20.8, "Every test question has\nnear copies in training.")
    sheet.text(64.8, 20.8, "The test template is one\nthat training never saw.")


@diagram(height=21)
def extract_then_compare(sheet: Sheet) -> None:
    completion = sheet.box(1, 2, (27, 8), "Completion|12 boxes of 90 pens make\n1,080 pens.")
    found = sheet.box(39, 2, (12, 8), "1,080", PALE)
    gold = sheet.box(39, 13, (12, 6), "Gold|1080", OPEN)
    verdict = sheet.box(65, 6.5, (14, 8), "Right|the same\nvalue", STRONG)
    sheet.arrow(completion.right, found.left)
    sheet.heading(33.5, 4.2, "1. Extract", "center")
    sheet.line(found.right, (54, 6), (54, 16), gold.right)
    sheet.arrow((54, 10.5), verdict.left)
    sheet.heading(59.4, 8.7, "2. Compare", "center")


@diagram(height=25)
def shaping_steps(sheet: Sheet) -> None:
    stages = ["no\ntags", "one\ntag", "all four\ntags", "strict\nformat"]
    panels = {"One all-or-nothing reward": (0, 0, 0, 1), "With shaping": (0, 0.2, 0.6, 1)}
    for panel, (title, heights) in enumerate(panels.items()):
        left = 2 + 41 * panel
        sheet.heading(left, 1.8, title)
        sheet.line((left, 16), (left + 35, 16))
        for n, (stage, height) in enumerate(zip(stages, heights, strict=True)):
            if height:
                sheet.box(left + 0.5 + 8.7 * n, 16 - 11 * height, (8, 11 * height), tone=STRONG)
            sheet.text(left + 4.5 + 8.7 * n, 18.4, stage)
        early = ("Early tries tie at 0.", "Early tries can be ranked.")[panel]
        sheet.bracket(left, left + 26, 21.3, early)


@diagram(height=27)
def proxy_and_goal(sheet: Sheet) -> None:
    for x, colour in ((28, BLUE), (52, ORANGE)):
        sheet.axes.add_patch(Ellipse((x, 15), 50, 21, fc=colour, alpha=0.16))
        sheet.axes.add_patch(Ellipse((x, 15), 50, 21, fill=False, ec=colour, linewidth=1.5))
    sheet.heading(22, 2.2, "Answers that you want", "center")
    sheet.heading(58, 2.2, "Answers that the reward pays for", "center")
    sheet.text(15.5, 15, "Good answers that\nthe reward misses")
    sheet.text(40, 15, "The answers that you\nimagined when you\nwrote the reward")
    sheet.box(56, 11.5, (17, 7), "Exploits|paid, but useless", BAD)


@diagram(height=18)
def watching_with_no_weight(sheet: Sheet) -> None:
    source = sheet.box(1, 6, (14, 6), "Completions")
    paths = [
        [("Flawed reward|weight 1", PALE_BAD), ("Advantages", PLAIN), ("The update", STRONG)],
        [("True accuracy|weight 0", PALE), ("A curve\nin the log", PLAIN), ("You", OPEN)],
    ]
    for y, steps in zip((1.5, 10.5), paths, strict=True):
        sheet.arrow(source.right, sheet.chain(y, 6, steps, span=(21, 79))[0].left)


@diagram(height=25)
def allowance_and_cap(sheet: Sheet) -> None:
    """Each line is a reward against length, in the lesson's two formulas."""
    for left, title in ((2, "A charge for every token"), (43, "An allowance, and a cap")):
        sheet.heading(left, 1.8, title)
        sheet.arrow((left + 2, 21), (left + 35, 21))
        sheet.arrow((left + 2, 21), (left + 2, 4))
        sheet.text(left + 18, 22.8, "Length of the answer")
        sheet.text(left + 0.5, 12.5, "Reward", rotation=90)
    sheet.line((4, 6), (35, 17), color=BLUE, linewidth=2.5)
    sheet.line((4, 12), (26.5, 20), color=ORANGE, linewidth=2.5, linestyle="--")
    sheet.line((45, 6), (55, 6), (65, 9.5), (76, 9.5), color=BLUE, linewidth=2.5)
    sheet.line((45, 13), (55, 13), (65, 16.5), (76, 16.5), color=ORANGE, linewidth=2.5, ls="--")
    for x, y, words in (
        (14, 7.4, "right"),
        (9, 16.4, "wrong"),
        (72, 8, "right"),
        (72, 15, "wrong"),
    ):
        sheet.text(x, y, words)
    for x, y in ((6, 12.71), (32, 15.94)):
        sheet.line((x, y), marker="o", color=INK)
    sheet.text(30, 9.4, "A short wrong\nanswer beats a\nlong right one.")
    sheet.text(50.3, 19, "free", size=9)
    sheet.text(60, 19, "charged", size=9)
    sheet.text(70.5, 19, "capped", size=9)
    for x in (55, 65):
        sheet.line((x, 5), (x, 21), linestyle=":")


@diagram(height=21)
def scoring_a_pair(sheet: Sheet) -> None:
    model = sheet.box(
        27, 1.5, (16, 18), "Reward model|the same one\nfor both,\nwith one output", STRONG
    )
    loss = sheet.box(62, 5.5, (17, 10), "Loss|small when the\nchosen answer\nis well ahead")
    pair = [
        ("Prompt + chosen|3 + 4 = 7", "1.5", PALE),
        ("Prompt + rejected|Maybe 9.", "−0.5", PALE_BAD),
    ]
    for y, (words, score, tone) in zip((2.5, 12.5), pair, strict=True):
        sheet.arrow(sheet.box(1, y, (21, 6), words, tone).right, (model.left[0], y + 3))
        scored = sheet.box(47, y, (9, 6), f"Score|{score}", tone)
        sheet.arrow((model.right[0], y + 3), scored.left)
        sheet.arrow(scored.right, (loss.left[0], (y + 3 + loss.left[1]) / 2))


@diagram(height=24)
def judge_experiment(sheet: Sheet) -> None:
    sheet.heading(1, 1.8, "First, train the judge")
    first = [("The starting\nmodel's answers", FROZEN), ("The checker\nmarks them", OPEN)]
    first += [("Pairs: one right,\none wrong", PLAIN), ("The judge\nlearns from them", STRONG)]
    trained = sheet.chain(3.6, 5.5, first)[-1]
    sheet.heading(1, 12.6, "Then, train the policy")
    second = [("The policy's\nnew answers", PALE), ("The judge, frozen,\nscores them", FROZEN)]
    boxes = sheet.chain(14.4, 5.5, [*second, ("GRPO updates\nthe policy", STRONG)], (1, 58.75))
    middle = boxes[1].top
    sheet.arrow(trained.bottom, (trained.bottom[0], 11.4), (middle[0], 11.4), middle)
    end, start = boxes[2].bottom, boxes[0].bottom
    sheet.arrow(end, (end[0], 22.6), (start[0], 22.6), start)
    sheet.text(70.4, 17.2, "The checker now\nonly watches.")

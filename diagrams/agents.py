"""Lessons 17 to 19: the rival methods, episodes, checkers and judges."""

from diagrams.sheet import BAD, FROZEN, OPEN, PALE, PLAIN, STRONG, Sheet, diagram


@diagram(height=29)
def where_replies_come_from(sheet: Sheet) -> None:
    sheet.heading(1, 1.8, "Fine-tuning")
    sheet.chain(3.4, 4, [("Someone writes replies", OPEN), ("Train on them", STRONG)], (1, 52))
    sheet.heading(1, 10.4, "Rejection sampling and DPO (once, or in a few rounds)")
    once = [("Sample many replies", PALE), ("Check them", PLAIN), ("Train on them", STRONG)]
    sheet.chain(12, 4, once)
    sheet.heading(1, 19, "RLOO and GRPO (on-policy)")
    each = [("Sample a few groups", PALE), ("Check them", PLAIN), ("Make one update", STRONG)]
    first, _, last = (box.bottom for box in sheet.chain(20.6, 4, each))
    sheet.arrow(last, (last[0], 26.4), (first[0], 26.4), first)
    sheet.text(40, 27.7, "again, with the updated model")


@diagram(height=33)
def choosing_a_method(sheet: Sheet) -> None:
    steps = [
        ("Is a prompt with a few examples\ngood enough?", "Use the prompt"),
        (
            "Can you get many\ndemonstrations?",
            "Fine-tune. Add GRPO if you have\na check, and progress has stopped",
        ),
        (
            "Can you score a reply, and do the\nmodel's samples sometimes score well?",
            "Try rejection sampling,\nand then GRPO",
        ),
    ]
    otherwise = (
        "With a score: write a few demonstrations for a warm start, and then use GRPO.\n"
        "With only pairs of better and worse replies: use DPO."
    )
    last = sheet.box(1, 27, (78, 5), otherwise, PALE)
    for row, (question, choice) in enumerate(steps):
        asked = sheet.box(1, 1 + 8.7 * row, (38, 5.4), question, OPEN)
        sheet.arrow(asked.right, sheet.box(47, 1 + 8.7 * row, (32, 5.4), choice, PALE).left)
        sheet.text(43, asked.right[1] - 1.2, "yes")
        x, y = asked.bottom
        sheet.arrow((x, y), (x, min(y + 3.3, last.top[1])))
        sheet.text(x + 2.2, y + 1.6, "no")


@diagram(height=22)
def episode_loop(sheet: Sheet) -> None:
    steps = [("The prompt", PLAIN), ("The model\nwrites a turn", STRONG)]
    steps += [("Does it have\na tool call?", OPEN), ("The episode ends,\nwith one reward", PALE)]
    boxes = [
        sheet.box(1 + 20.5 * n, 1.5, (15 + 1.5 * (n == 3), 6), *s) for n, s in enumerate(steps)
    ]
    _, writes, asks, ends = boxes
    for number in range(3):
        sheet.arrow(boxes[number].right, boxes[number + 1].left)
    sheet.text(ends.left[0] - 3, 3.2, "no")
    runs = sheet.box(42, 14, (15, 6), "Our program\nruns the tool", FROZEN)
    adds = sheet.box(21.5, 14, (15, 6), "The result is\nadded to the chat", FROZEN)
    sheet.arrow(asks.bottom, runs.top)
    sheet.text(asks.bottom[0] + 2.6, 10.7, "yes")
    sheet.arrow(runs.left, adds.right)
    sheet.arrow(adds.top, writes.bottom)


@diagram(height=19)
def tool_mask(sheet: Sheet) -> None:
    parts = [
        (15, 28, 'calculator("487 + 256")', "the model", STRONG, "1", "the advantage"),
        (44, 15, "743", "the tool", FROZEN, "0", "nothing"),
        (60, 19, "Answer: 743", "the model", STRONG, "1", "the advantage"),
    ]
    for y, label in (
        (2.4, "Written by"),
        (6.5, "The episode"),
        (11.5, "Mask"),
        (16, "Each token gets"),
    ):
        sheet.text(1, y, label, "left")
    for x, width, words, writer, tone, mask, effect in parts:
        middle = sheet.box(x, 4.5, (width, 4), words, tone).top[0]
        sheet.text(middle, 2.4, writer)
        sheet.box(x, 9.7, (width, 3.6), mask, PALE if mask == "1" else PLAIN)
        sheet.text(middle, 16, effect)


@diagram(height=17)
def run_both_queries(sheet: Sheet) -> None:
    database = sheet.box(22, 1.5, (15, 14), "The database|read-only, with\na time limit", FROZEN)
    same = sheet.box(54, 5.5, (10, 6), "The same\nrows?", OPEN)
    for y, words, tone in ((1.5, "The model's\nquery", PALE), (9.5, "The reference\nquery", PLAIN)):
        query = sheet.box(1, y, (17, 6), words, tone)
        sheet.arrow(query.right, (database.left[0], y + 3))
        rows = sheet.box(41, y, (9, 6), "Its rows", tone)
        sheet.arrow((database.right[0], y + 3), rows.left)
        sheet.arrow(rows.right, same.left)
    for y, words, tone in ((1.5, "Yes:\nreward 1", STRONG), (9.5, "No, or error:\nreward 0", BAD)):
        sheet.arrow(same.right, sheet.box(67, y, (12, 6), words, tone).left)


@diagram(height=25)
def rewards_and_judge(sheet: Sheet) -> None:
    summary = sheet.box(1, 6.5, (14, 5), "The summary", PALE)
    reward = sheet.box(62, 5.5, (17, 7), "The reward|the first chance\nminus the second", STRONG)
    for y, words in ((1.5, "its own abstract"), (10.5, "a decoy")):
        judge = sheet.box(21, y, (20, 6), f"The judge reads it\nwith {words}", FROZEN)
        chance = sheet.box(45, y, (11, 6), "Chance\nof Yes", OPEN)
        sheet.arrow(summary.right, judge.left)
        sheet.arrow(judge.right, chance.left)
        sheet.arrow(chance.right, reward.left)
    sheet.line((1, 18), (79, 18), linestyle=":")
    sheet.box(21, 19.8, (32, 4), "ROUGE, against people's summaries")
    sheet.text(55, 21.8, "Only for measuring", "left")

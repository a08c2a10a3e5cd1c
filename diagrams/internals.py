"""Lessons 06 to 09: the loss, the loop, TRL's trainer and the variants."""

from math import prod

from diagrams.sheet import BAD, FROZEN, OPEN, PALE, PALE_BAD, PLAIN, STRONG, Sheet, diagram


@diagram(height=25)
def three_policies(sheet: Sheet) -> None:
    sheet.heading(1, 1.8, "The weights after each update, when every batch is used twice")
    names = ["start", *(f"update {n}" for n in range(1, 6))]
    tones = [FROZEN, PLAIN, PLAIN, PLAIN, PALE, STRONG]
    boxes = sheet.chain(8.5, 4, list(zip(names, tones, strict=True)))
    for batch in range(3):
        sheet.text(boxes[2 * batch].top[0], 6, f"writes\nbatch {batch + 1}", size=9)
    for place, name in ((0, "Reference"), (4, "Old"), (5, "Current")):
        sheet.heading(boxes[place].bottom[0], 14.2, name, "center")
    old, current, reference = (boxes[place].bottom[0] for place in (4, 5, 0))
    sheet.line((old, 15.6), (old, 17), (current - 1, 17), (current - 1, 15.6))
    sheet.text(old - 1, 17, "The ratio compares these two.", "right")
    sheet.line((reference, 15.6), (reference, 21), (current + 1, 21), (current + 1, 15.6))
    sheet.text(40, 22.6, "The KL penalty compares these two.")


@diagram(height=20)
def annotated_loss(sheet: Sheet) -> None:
    parts = [
        (6, 10, r"$\dfrac{1}{G}\sum_i$", PLAIN, "mean\nover the\ngroup"),
        (17, 11, r"$\dfrac{1}{|o_i|}\sum_t$", PLAIN, "mean over\nthe real\ntokens"),
        (31, 10, r"$\beta\,\mathrm{k3}$", PALE_BAD, "stay\nnear the\nreference"),
        (50, 8, r"$\rho A$", PALE, "make better\ncompletions\nlikelier"),
        (60, 15, r"$\mathrm{clip}(\rho)\,A$", PALE, "but gain nothing\nfrom a large\nchange"),
    ]
    for x, width, formula, tone, meaning in parts:
        box = sheet.box(x, 1.5, (width, 8), tone=tone)
        sheet.text(box.top[0], 5.5, formula, size=14, parse_math=True)
        sheet.line(box.bottom, (box.bottom[0], 12))
        sheet.text(box.bottom[0], 15.2, meaning)
    for place, sign in ((3, "L ="), (29.5, "["), (45.5, "− min("), (59, ","), (77, ") ]")):
        sheet.text(place, 5.5, sign, size=14)


@diagram(height=22)
def logit_shift(sheet: Sheet) -> None:
    tokens = ["3", "plus", "4", "?", "It's", "7", "<end>"]
    sheet.text(1, 8.5, "Tokens", "left")
    sheet.text(1, 17.7, "Logits at\nthat position", "left")
    sheet.heading(33.8, 4.6, "Prompt", "center")
    sheet.heading(65.3, 4.6, "Completion", "center")
    read = sheet.cells(16, 6.5, (9, 4), tokens, [PLAIN] * 4 + [STRONG] * 3)
    uses = ["not\nused"] * 3 + [f"scores\n{token}" for token in tokens[4:]] + ["not\nused"]
    logits = sheet.cells(16, 15, (9, 5.4), uses, [PLAIN] * 3 + [PALE] * 3 + [PLAIN])
    for place in (3, 4, 5):
        sheet.arrow(logits[place].top, read[place + 1].bottom)


@diagram(height=22)
def accumulation(sheet: Sheet) -> None:
    lengths = (2, 6, 12)
    total = sheet.box(52, 4, (12, 16), "The\ngradients\nadd up", PALE)
    sheet.heading(1, 1.8, "Micro-batches")
    sheet.heading(37, 1.8, "Call .backward() on", "center")
    for row, tokens in enumerate(lengths):
        y = 4 + 6 * row
        sheet.cells(1, y + 1.8, (1.8, 2.2), [""] * tokens, FROZEN)
        sheet.text(1, y + 0.5, f"{tokens} tokens", "left")
        part = sheet.box(26, y, (22, 4), f"its mean loss × {tokens}/{sum(lengths)}")
        sheet.arrow((23, y + 2), part.left)
        sheet.arrow(part.right, (total.left[0], y + 2))
    sheet.arrow(total.right, sheet.box(68, 9, (11, 6), "One\nupdate", STRONG).left)


@diagram(height=27)
def four_sizes(sheet: Sheet) -> None:
    sheet.heading(1, 1.8, "Sampling: each box is one completion, marked with its prompt")
    tones = {"A": PALE, "B": FROZEN, "C": OPEN}
    for y, order in ((3.6, "AAAABBBBCCCC"), (19, "BACCABCBAABC")):
        sheet.cells(1, y, (5.2, 3.2), list(order), [tones[prompt] for prompt in order])
    for group in range(3):
        sheet.bracket(1 + 20.8 * group, 21.4 + 20.8 * group, 8, "a group")
    sheet.bracket(1, 63, 11.6, "a generation batch")
    sheet.heading(1, 17.2, "Training: the same rows, shuffled")
    for half in range(2):
        sheet.bracket(1 + 31.2 * half, 31.8 + 31.2 * half, 23.4, "a pass")
    sheet.arrow((63.5, 20.6), sheet.box(67, 17.6, (12, 6), "A step|one update", STRONG).left)


@diagram(height=31)
def trainer_calls(sheet: Sheet) -> None:
    sheet.heading(1, 1.8, "Once for each generation, with no gradients")
    once = ["template", "generation", "old and\nreference", "rewards", "advantages"]
    last = sheet.chain(3.6, 5.5, [(name, PLAIN) for name in once])[-1]
    buffer = sheet.box(20, 12, (40, 3.6), "The buffer, which holds the micro-batches", OPEN)
    sheet.arrow(last.bottom, (last.bottom[0], buffer.right[1]), buffer.right)
    sheet.heading(10, 18.6, "Once for each pass")
    each = [(name, PALE) for name in ("micro-batch", "current", "loss", "backward")]
    boxes = sheet.chain(20.4, 5, [*each, ("update", STRONG)])
    sheet.heading(79, 18.6, "Once a step", "right")
    first, end = boxes[0], boxes[3].bottom
    sheet.arrow(buffer.left, (first.top[0], buffer.left[1]), first.top)
    sheet.arrow(end, (end[0], 28), (first.bottom[0], 28), first.bottom)
    sheet.text(32, 29.4, "again, until the step has had all its passes")


@diagram(height=29)
def four_choices(sheet: Sheet) -> None:
    choices = {
        "GRPO": ("÷ std", "each token's", "clip at 0.8, 1.2", "own length"),
        "Dr. GRPO": ("not scaled", "each token's", "clip at 0.8, 1.2", "a constant"),
        "DAPO": ("÷ std", "each token's", "clip at 0.8, 1.28", "batch's tokens"),
        "GSPO": ("÷ std", "the completion's", "very narrow clip", "own length"),
        "CISPO": ("÷ std", "each token's", "cap the weight", "batch's tokens"),
    }
    stages = ("Advantage", "Ratio", "Bound", "Normaliser")
    sheet.chain(1.2, 4, [(stage, OPEN) for stage in stages], span=(13.3, 77.3))
    for row, (name, made) in enumerate(choices.items()):
        tones = [PLAIN if a == b else STRONG for a, b in zip(made, choices["GRPO"], strict=True)]
        sheet.heading(1, 8.8 + 4.2 * row, name)
        sheet.cells(12, 7 + 4.2 * row, (16.75, 3.7), made, tones)


@diagram(height=20)
def token_or_sequence(sheet: Sheet) -> None:
    ratios = [1, 1, 1, 1.8, 1, 1, 1, 1]
    shared = prod(ratios) ** (1 / len(ratios))
    sheet.heading(1, 1.8, "GRPO: each token has its own ratio")
    sheet.cells(
        1, 3.6, (7, 4), [f"{r:.1f}" for r in ratios], [BAD if r > 1.2 else PALE for r in ratios]
    )
    sheet.text(59, 5.6, "One token is clipped.", "left")
    sheet.heading(1, 11.6, "GSPO: the tokens share their geometric mean")
    sheet.box(1, 13.4, (55.6, 4), f"{shared:.2f}", BAD)
    sheet.text(59, 15.4, "The whole completion\nis clipped.", "left")

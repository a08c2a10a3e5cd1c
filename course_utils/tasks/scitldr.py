"""The task `scitldr`: say in one sentence what a paper's abstract says (Cachola et al., 2020).

The test rows are the authors' development split, in which most papers have several summaries.
"""

import json
from dataclasses import replace

from course_utils.reading.downloads import on_github, public_file
from course_utils.reading.records import Row
from course_utils.reading.sources import require_split
from course_utils.tasks import tldr

_COMMIT = "5ccad9c00a60ad75c9e04abf7f27d0f53f983b20"
_CHECKSUMS = {
    "train.jsonl": "sha256:b222771d387be585cfdf5ae957b36757138415a352e0a3e3b23f73f87c3b1119",
    "dev.jsonl": "sha256:3191fa98ccc09521332b7a1cd63b1930be4e8df125a235ccd31e40329709525e",
}
_FOR_VALIDATION = 200  # the last of the authors' training rows


def _rows_in(name: str) -> list[Row]:
    """The `answer` is by the paper's authors. Any other `summaries` come from its reviews."""
    path = f"SciTLDR-Data/SciTLDR-A/{name}"
    download = on_github("allenai/scitldr", _COMMIT, path, _CHECKSUMS[name])
    rows = []
    for line in public_file(f"scitldr/{name}", download).read_bytes().splitlines():
        record = json.loads(line)
        sentences, summaries = ([t.strip() for t in record[key]] for key in ("source", "target"))
        row = {"abstract": " ".join(sentences), "sentences": sentences}
        rows.append(row | {"answer": summaries[0], "summaries": summaries})
    return rows


def _rows(split: str) -> list[Row]:
    require_split("scitldr", split)
    test = _rows_in("dev.jsonl")
    if split == "test":
        return test
    # A few abstracts are in the data twice, and would leak from one split into another.
    tested = {row["abstract"] for row in test}
    by_abstract = {row["abstract"]: row for row in _rows_in("train.jsonl")}
    rows = [row for abstract, row in by_abstract.items() if abstract not in tested]
    return rows[:-_FOR_VALIDATION] if split == "train" else rows[-_FOR_VALIDATION:]


BUILT_IN = replace(
    tldr.BUILT_IN,
    task=replace(
        tldr.BUILT_IN.task,
        rows=_rows,
        prompt="Abstract: {abstract}\n\nSummarise this paper in one short sentence.",
        system_prompt="You write summaries.",
        max_new_tokens=64,
    ),
    hub_id=None,
    prompt_tokens=250,
    audit_rows=(),
)

"""What every page and saved notebook must satisfy. Each check returns the faults that it finds."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import nbformat

ROOT = Path(__file__).parents[2]
LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))
COPIES = sorted((ROOT / "colab").glob("*.ipynb"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

LOCAL_PATH = re.compile(
    r"(?<![\w.])/(home|root|Users|tmp|work|opt|var|usr|mnt|private|content)/"
    r"|site-packages|\b[A-Z]:\\\\[A-Z]"
)
WARNING = re.compile(r"Warning:|\bWARNING\b|Traceback \(most recent|not in your run")


def prose_of(path):
    """Its Markdown, without the code."""
    if path.suffix == ".ipynb":
        cells = nbformat.read(path, 4).cells
        text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    else:
        text = path.read_text(encoding="utf-8")
    return re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)


def anchors_of(path):
    headings = re.findall(r"^#+ (.+)", prose_of(path), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(path):
    """Links within the project, to a file or a heading. Others would need the network."""
    prose = prose_of(path)
    targets = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    targets += re.findall(r"(?:href|src)=\"([^\"]+)|^\[[^]]+\]: (\S+)", prose, flags=re.MULTILINE)
    faults = [
        name for name in re.findall(r"`(docs/\S+?\.md)`", prose) if not (ROOT / name).exists()
    ]
    for target in map("".join, targets):
        in_colab = re.sub(
            r"https://colab\.research\.google\.com/github/.*?/colab/", "/colab/", target
        )
        if re.match(r"[a-z]+:", in_colab):
            continue
        name, _, anchor = unquote(in_colab).partition("#")
        file = ROOT / name[1:] if name.startswith("/") else path.parent / (name or path.name)
        if not file.exists() or (anchor and anchor not in anchors_of(file)):
            faults.append(target)
    return faults


def outputs_of(path):
    cells = nbformat.read(path, 4).cells if path.suffix == ".ipynb" else []
    return [output for cell in cells for output in cell.get("outputs", [])]


def figures_without_alt_text(path):
    outputs = outputs_of(path)
    marked_up = [prose_of(path), *(o.get("data", {}).get("text/html", "") for o in outputs)]
    faults = re.findall(
        r"!\[\s*\]\([^)]*\)|<img(?![^>]*\balt=\"\s*[^\"\s])[^>]*>", "\n".join(marked_up)
    )
    return faults + [
        output.data.get("text/plain", kind)
        for output in outputs
        for kind in output.get("data", {})
        if kind.startswith("image/") and not output.metadata.get(kind, {}).get("alt", "").strip()
    ]


def noisy_outputs(path):
    faults = []
    for output in outputs_of(path):
        data = {k: v for k, v in output.get("data", {}).items() if not k.startswith("image/")}
        text = json.dumps({**output, "data": data})
        is_noise = output.output_type == "error" or output.get("name") == "stderr"
        if is_noise or "jupyter.widget" in text or LOCAL_PATH.search(text) or WARNING.search(text):
            faults.append(text[:300])
    return faults

"""The package keeps the shape that docs/architecture.md describes."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.course.checks import ROOT

SOURCES = {
    path: path.read_text(encoding="utf-8")
    for path in (ROOT / "course_utils").rglob("*.py")
    if path.name != "probes.py"  # its text is that of replies that cheat
}


def test_no_files_import_each_other():
    graph = grimp.build_graph("course_utils", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    TopologicalSorter(imports).prepare()  # raises an error that names any circle


def test_no_two_classes_share_a_name():
    nodes = (node for source in SOURCES.values() for node in ast.parse(source).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_nothing_mocks_or_asks_who_called_it():
    pattern = re.compile(r"^\s*(from|import) unittest.mock|inspect\.stack|f_globals", re.M)
    assert [path.name for path, source in SOURCES.items() if pattern.search(source)] == []


def test_the_files_on_the_reading_path_exist():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    named = re.findall(r"`(\w+/\w+\.py)`", page)
    missing = [
        n for n in named if not ((ROOT / "course_utils" / n).exists() or (ROOT / n).exists())
    ]
    assert len(named) >= 6 and missing == []

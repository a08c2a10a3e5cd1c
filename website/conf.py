"""Sphinx's settings. The site loads nothing from any other host."""

from functools import cached_property
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup
from docutils import nodes
from latex2mathml.converter import convert

project = html_title = "GRPO course"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx_copybutton"]
exclude_patterns = ["extra"]
nb_execution_mode = "off"
nb_merge_streams = True
myst_enable_extensions = ["dollarmath"]
smartquotes = False  # it would turn the two hyphens of a flag into a dash
myst_heading_anchors = 4
default_role = "literal"  # docstrings put code in single backticks
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # with its types, a long signature fills a phone's screen
add_module_names = False

html_theme = "sphinx_book_theme"
html_theme_options: dict[str, Any] = {"use_download_button": False, "use_fullscreen_button": False}
html_theme_options["navbar_persistent"] = []  # the sidebar has the search box already
html_theme_options["footer_content_items"] = []
html_context = {"default_mode": "auto"}
html_copy_source = html_show_copyright = False
html_favicon = "static/icon.svg"
html_css_files = ["course.css"]
html_js_files = [("course.js", {"defer": "defer"})]
html_search_scorer = str(Path(__file__).with_name("scorer.js"))
html_math_renderer = "mathml"

_LONG_CELL = 30  # characters. A table with such a cell is prose, and on a phone its rows stack
_PHONE_WIDTH = 40  # characters


def _write_maths(display: str) -> tuple[Any, None]:
    """MathML, which browsers draw themselves. Sphinx's default would fetch MathJax."""

    def visit(translator: Any, node: nodes.Element) -> None:
        maths = convert(node.astext(), display=display)
        translator.body.append(f'<div class="maths">{maths}</div>' if display == "block" else maths)
        raise nodes.SkipNode

    return visit, None


def _add_playground(app: Any, page: str, template: str, context: Any, tree: Any) -> None:
    if 'class="playground"' in context.get("body", ""):
        for name in ("grpo.js", "recorded.js", "playground.js"):
            app.add_js_file(name, loading_method="defer")


def _least_width(table: Any) -> int:
    """Count the characters across a table whose cells wrap at every space."""
    columns = zip(*(row.select("th, td") for row in table.select("tr")), strict=False)
    words = ([word for cell in column for word in cell.get_text().split()] for column in columns)
    return sum(3 + max(map(len, each), default=0) for each in words)


def _label_tables(app: Any, page: str, template: str, context: Any, tree: Any) -> None:
    """Give each cell of a wide table its heading, so that course.css can stack the rows."""
    if "<table" not in context.get("body", ""):
        return
    body = BeautifulSoup(context["body"], "html.parser")
    for table in body.select("table:has(th):has(td)"):
        headings = [cell.get_text().strip() for cell in table.select("tr")[0].select("th")]
        columns = zip(*(row.select("td") for row in table.select("tr:has(td)")), strict=False)
        for heading, cells in zip(headings, columns, strict=False):
            is_long = heading == "Completion" or any(len(c.text) > _LONG_CELL for c in cells)
            for cell in cells:
                cell["data-heading"] = heading
                cell["data-size"] = "empty" if not cell.text else "long" if is_long else "short"
        if table.select('[data-size="long"]') or _least_width(table) > _PHONE_WIDTH:
            table["data-stacks"] = ""
    context["body"] = str(body)


def _skip_fields(app: Any, owner: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    """A class's fields are in its signature already."""
    is_code = callable(member) or isinstance(member, property | cached_property | classmethod)
    return skip or (owner != "module" and not is_code)


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", _write_maths("inline"), _write_maths("block"))
    app.connect("autodoc-skip-member", _skip_fields)
    app.connect("html-page-context", _add_playground)
    app.connect("html-page-context", _label_tables)

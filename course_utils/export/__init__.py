"""Taking a model or a recipe away, to use without the course. See docs/export.md."""

from course_utils.export.archive import pack
from course_utils.export.card import write_model_card
from course_utils.export.gguf_file import gguf
from course_utils.export.hub import Publication, publish
from course_utils.export.merged_model import merge
from course_utils.export.record import Drift, Export, read_export
from course_utils.export.script_folder import Script, script

__all__ = [
    "Drift",
    "Export",
    "Publication",
    "Script",
    "gguf",
    "merge",
    "pack",
    "publish",
    "read_export",
    "script",
    "write_model_card",
]

"""One file that llama.cpp and Ollama run, with the weights, the tokenizer and the chat template."""

from typing import Any

from course_utils.errors import CourseError


def not_covered(what: Any) -> CourseError:
    return CourseError(
        "`gguf` covers Llama, Granite, Qwen2 and Qwen3 models with byte-level tokenizers, and not "
        f"{what}. Run `grpo-course merge`, and give its folder to llama.cpp's "
        "convert_hf_to_gguf.py."
    )

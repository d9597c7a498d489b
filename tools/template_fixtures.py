"""Writes what llama.cpp's built-in templates and transformers' Jinja render, for the tests in crates/text.

Needs transformers and jinja2. Run it as `python tools/template_fixtures.py PATH/TO/libllama.so`, with llama.cpp b9222.
"""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any

from transformers.utils import chat_template_utils

DATA = Path(__file__).resolve().parent.parent / "crates/text/tests/data"

CONVERSATIONS = [
    ([], True),
    (["user"], True),
    (["user", "assistant", "assistant", "user", "user"], False),
    (["system", "user", "assistant", "user"], True),
    (["system", "system", "assistant", "system", "user"], False),
    (["user", "system"], True),
    (["tool", "user"], False),
    (["function", "assistant_tool_call", "model"], False),
]


class ChatMessage(ctypes.Structure):
    _fields_ = [("role", ctypes.c_char_p), ("content", ctypes.c_char_p)]


def content(index: int) -> str:
    """Text that shows whether it was trimmed, and of which kinds of space."""
    return f"\v #{index}\u00a0\n"


def llama_cpp_prompt(library: ctypes.CDLL, name: bytes, roles: list[str], with_reply: bool) -> str | None:
    """None where llama.cpp drops a message."""
    messages = [ChatMessage(role.encode(), content(index).encode()) for index, role in enumerate(roles)]
    array, buffer = (ChatMessage * len(roles))(*messages), ctypes.create_string_buffer(4096)
    size = library.llama_chat_apply_template(name, array, ctypes.c_size_t(len(roles)), with_reply, buffer, len(buffer))
    assert 0 <= size <= len(buffer), name
    prompt = buffer.raw[:size].decode()
    return prompt if all(f"#{index}" in prompt for index in range(len(roles))) else None


def built_in_templates(library: ctypes.CDLL) -> dict[str, Any]:
    names = (ctypes.c_char_p * 256)()
    count = library.llama_chat_builtin_templates(names, ctypes.c_size_t(len(names)))
    return {
        "conversations": [
            [[(role, content(index)) for index, role in enumerate(roles)], with_reply]
            for roles, with_reply in CONVERSATIONS
        ],
        "prompts": {
            name.decode(): [llama_cpp_prompt(library, name, *conversation) for conversation in CONVERSATIONS]
            for name in filter(None, names[:count])
        },
    }


def transformers_text(source: str, variables: dict[str, Any]) -> str | None:
    """None where the template fails."""
    utilities: Any = chat_template_utils
    try:
        return str(utilities._compile_jinja_template(source).render(**variables))
    except Exception:
        return None


def snippets() -> dict[str, Any]:
    """The first line that is not a comment holds the variables, and each later one a template."""
    lines = (DATA / "snippets.txt").read_text().split("\n")
    first, *sources = [line.replace("⏎", "\n") for line in lines if line and not line.startswith("#")]
    variables = json.loads(first)
    return {"variables": variables, "texts": {source: transformers_text(source, variables) for source in sources}}


def write(name: str, value: Any) -> None:
    (DATA / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    write("built-in-templates.json", built_in_templates(ctypes.CDLL(sys.argv[1])))
    write("snippets.json", snippets())

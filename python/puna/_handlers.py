"""The two ways to answer a chat: by a template in the engine, or by a caller's function that writes the prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from puna import _bodies, _shapes
from puna._steering import listed

if TYPE_CHECKING:
    from puna.chat_format import ChatFormatter
    from puna.llama import Llama


@dataclass(frozen=True)
class TemplateHandler:
    """The server's own way with chats, which has tool calls and keeps messages' text from becoming control tokens."""

    # Jinja, or the name of a template that is built in. None is the model's.
    source: str | None = None
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    # Defaults for the request.
    fields: Mapping[str, Any] | None = None

    def __call__(self, *, llama: "Llama", **given: Any) -> Any:
        usual, ends = dict(self.fields or {}), llama._tokenizer.end_tokens
        body = _bodies.chat(usual | given)
        body["chat_template_kwargs"] = _bodies.variables(usual) | _bodies.variables(given)
        body["stop"] = _bodies.stops(body["stop"], self.stop)
        if others := {token for token in self.stop_token_ids if token not in ends and token >= 0}:
            # A control token has no text to stop at, and an ordinary one should not show.
            body["stop"] += [llama.detokenize([token]).decode(errors="ignore") for token in others]
            given["stopping_criteria"] = [*listed(given.get("stopping_criteria")), lambda ids, _: ids[-1] in others]
        has_old_form = isinstance(body["tool_choice"], Mapping) or bool(given.get("functions"))
        responses = llama._respond(body, given, llama._template(self.source) if self.source else None)
        return llama._deliver((_shapes.chat(response, has_old_form) for response in responses), given)


@dataclass(frozen=True)
class FormatterHandler:
    formatter: "ChatFormatter"

    def __call__(self, *, llama: "Llama", **given: Any) -> Any:
        for name in given.keys() & _bodies.OF_TEMPLATES:
            raise ValueError(f"{name} needs a chat template, and this chat has a formatter; leave one out")
        about_tools = {name: given.get(name) for name in ("functions", "function_call", "tools", "tool_choice")}
        body = _bodies.chat(given)
        laid_out = self.formatter(messages=given["messages"], **about_tools, **_bodies.variables(given))
        del body["messages"]
        body["prompt"] = llama.tokenize(laid_out.prompt.encode(), add_bos=not laid_out.added_special, special=True)
        body["stop"] = _bodies.stops(body["stop"], laid_out.stop)
        body["logprobs"] = (given.get("top_logprobs") or 0) if given.get("logprobs") else None
        tool = _forced_tool(body["tools"] or [], body["tool_choice"])
        if tool:
            body["json_schema"] = tool.get("parameters") or {"type": "object"}
        criteria = listed(given.get("stopping_criteria")) + listed(laid_out.stopping_criteria)
        texts = llama._respond(body, given | {"stopping_criteria": criteria})
        return llama._deliver(_shapes.as_chat(texts, body["stream"], tool["name"] if tool else None), given)


def _forced_tool(tools: Sequence[Any], choice: Any) -> dict[str, Any] | None:
    if choice in (None, "auto", "none"):
        return None
    offered = [tool["function"] for tool in tools]
    chosen = [tool for tool in offered if choice == "required" or tool["name"] == choice["function"]["name"]]
    if len(chosen) != 1:
        raise ValueError("with a chat formatter, tool_choice must single out one of the tools; name one")
    return dict(chosen[0])

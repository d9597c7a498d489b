"""How a conversation becomes a prompt: by a template, by a name, or by a function of your own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from puna import _bodies, _formats, _handlers, _native
from puna.hooks import StoppingCriteriaList


@dataclass
class ChatFormatterResponse:
    prompt: str
    stop: str | list[str] | None = None
    stopping_criteria: StoppingCriteriaList | None = None
    # Whether the prompt spells its own BOS.
    added_special: bool = False


# Called with `llama` and the arguments of `create_chat_completion`, all as keywords. Returns what that should.
LlamaChatCompletionHandler = Callable[..., Any]
# Called with `messages`, `functions`, `function_call`, `tools` and `tool_choice` as keywords.
ChatFormatter = Callable[..., ChatFormatterResponse]
_F = TypeVar("_F", bound=Callable[..., Any])


class Jinja2ChatFormatter:
    """A chat template, rendered as transformers would."""

    # A tokenizer's named tokens, such as `pad_token`.
    _other_tokens: Mapping[str, Any] = {}

    def __init__(
        self,
        template: str,
        eos_token: str,
        bos_token: str,
        add_generation_prompt: bool = True,
        stop_token_ids: Sequence[int] | None = None,
    ) -> None:
        _native.Template(template)
        self.template, self.eos_token, self.bos_token = template, eos_token, bos_token
        self.add_generation_prompt, self.stop_token_ids = add_generation_prompt, set(stop_token_ids or ())

    def __call__(self, *, messages: Sequence[Any], **variables: Any) -> ChatFormatterResponse:
        usual = {"tools": None, "add_generation_prompt": self.add_generation_prompt, "messages": messages}
        prompt = _native.Template(self.template).render(_bodies.dumps(usual | self._tokens() | variables))
        criteria = StoppingCriteriaList([lambda tokens, _: tokens[-1] in self.stop_token_ids])
        return ChatFormatterResponse(prompt, [self.eos_token], criteria if self.stop_token_ids else None, True)

    def _tokens(self) -> dict[str, Any]:
        return {**self._other_tokens, "eos_token": self.eos_token, "bos_token": self.bos_token}

    def to_chat_handler(self) -> LlamaChatCompletionHandler:
        if type(self).__call__ is not Jinja2ChatFormatter.__call__:
            return chat_formatter_to_chat_completion_handler(self)
        fields = {"chat_template_kwargs": self._tokens(), "add_generation_prompt": self.add_generation_prompt}
        return _handlers.TemplateHandler(self.template, (self.eos_token,), tuple(self.stop_token_ids), fields)


def chat_formatter_to_chat_completion_handler(chat_formatter: ChatFormatter) -> LlamaChatCompletionHandler:
    return _handlers.FormatterHandler(chat_formatter)


def hf_tokenizer_config_to_chat_formatter(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> Jinja2ChatFormatter:
    eos, bos = (tokenizer_config.get(name) or "" for name in ("eos_token", "bos_token"))
    eos, bos = (token["content"] if isinstance(token, Mapping) else token for token in (eos, bos))
    return Jinja2ChatFormatter(tokenizer_config["chat_template"], eos, bos, add_generation_prompt)


def hf_tokenizer_config_to_chat_completion_handler(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> LlamaChatCompletionHandler:
    return hf_tokenizer_config_to_chat_formatter(tokenizer_config, add_generation_prompt).to_chat_handler()


def hf_autotokenizer_to_chat_formatter(pretrained_model_name_or_path: str) -> Jinja2ChatFormatter:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(pretrained_model_name_or_path)
    if not tokenizer.chat_template:
        raise ValueError(f"the tokenizer {pretrained_model_name_or_path} has no chat template; name one that has")
    formatter = Jinja2ChatFormatter(tokenizer.get_chat_template(), tokenizer.eos_token or "", tokenizer.bos_token or "")
    formatter._other_tokens = dict(tokenizer.special_tokens_map)
    return formatter


def hf_autotokenizer_to_chat_completion_handler(pretrained_model_name_or_path: str) -> LlamaChatCompletionHandler:
    return hf_autotokenizer_to_chat_formatter(pretrained_model_name_or_path).to_chat_handler()


class LlamaChatCompletionHandlerNotFoundException(ValueError):
    pass


class LlamaChatCompletionHandlerRegistry:
    """The handler for each `chat_format`. All instances share them."""

    _chat_handlers: ClassVar[dict[str, LlamaChatCompletionHandler]] = {
        **{name: _handlers.TemplateHandler(layout.source(), layout.stop) for name, layout in _formats.LAYOUTS.items()},
        **{name: _handlers.TemplateHandler(built_in) for name, built_in in _formats.BUILT_IN.items()},
        **{name: _handlers.TemplateHandler() for name in _formats.OWN},
    }

    def register_chat_completion_handler(
        self, name: str, chat_handler: LlamaChatCompletionHandler, overwrite: bool = False
    ) -> None:
        if name in self._chat_handlers and not overwrite:
            raise ValueError(f"the chat format {name!r} is taken; choose another name, or pass overwrite=True")
        self._chat_handlers[name] = chat_handler

    def unregister_chat_handler(self, name: str) -> None:
        self.get_chat_completion_handler_by_name(name)
        del self._chat_handlers[name]

    def get_chat_completion_handler_by_name(self, name: str) -> LlamaChatCompletionHandler:
        if name not in self._chat_handlers:
            names = ", ".join(sorted(self._chat_handlers))
            raise LlamaChatCompletionHandlerNotFoundException(f"{name!r} is not a chat format; choose one of {names}")
        return self._chat_handlers[name]


def get_chat_completion_handler(name: str) -> LlamaChatCompletionHandler:
    return LlamaChatCompletionHandlerRegistry().get_chat_completion_handler_by_name(name)


def register_chat_completion_handler(name: str) -> Callable[[_F], _F]:
    """A decorator that makes a handler the `chat_format` of this name."""

    def register(handler: _F) -> _F:
        LlamaChatCompletionHandlerRegistry().register_chat_completion_handler(name, handler)
        return handler

    return register


def register_chat_format(name: str) -> Callable[[_F], _F]:
    """The same for a formatter."""

    def register(formatter: _F) -> _F:
        register_chat_completion_handler(name)(_handlers.FormatterHandler(formatter))
        return formatter

    return register

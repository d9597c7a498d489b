"""llama-cpp-python's handlers for models that see. puna needs none, but programs name them for their projectors."""

import base64
import os
import urllib.request
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from puna import _formats, _handlers, _pretrained

if TYPE_CHECKING:
    from puna.llama import Llama

_CURIOUS_HUMAN = (
    "A chat between a curious human and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the human's questions."
)
_FETCH_SECONDS = 60


class MTMDChatHandler:
    """Has a `Llama` load this projector. As in the original, it fetches any image's address in a message."""

    DEFAULT_SYSTEM_MESSAGE: ClassVar[str | None] = None
    # For a model whose files have no template.
    _layout: ClassVar[_formats.Layout | None] = None

    def __init__(self, clip_model_path: str | os.PathLike[str], verbose: bool = True, use_gpu: bool = True) -> None:
        if not os.path.exists(clip_model_path):
            raise ValueError(f"there is no projector at {os.fspath(clip_model_path)}; give the path of an mmproj file")
        self.clip_model_path, self.verbose = os.fspath(clip_model_path), verbose

    @classmethod
    def from_pretrained(
        cls,
        repo_id: str,
        filename: str,
        local_dir: str | os.PathLike[str] | None = None,
        local_dir_use_symlinks: bool | str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> "MTMDChatHandler":
        return cls(_pretrained.download(repo_id, filename, [], local_dir, cache_dir), **kwargs)

    def load_image(self, image_url: str) -> bytes:
        with urllib.request.urlopen(image_url, timeout=_FETCH_SECONDS) as response:
            return bytes(response.read())

    def __call__(self, *, llama: "Llama", messages: Any, **given: Any) -> Any:
        messages = [self._with_images(message) for message in messages]
        if self.DEFAULT_SYSTEM_MESSAGE and not any(message.get("role") == "system" for message in messages):
            messages.insert(0, {"role": "system", "content": self.DEFAULT_SYSTEM_MESSAGE})
        layout = None if "tokenizer.chat_template" in llama.metadata else self._layout
        handler = _handlers.TemplateHandler(layout.source(), layout.stop) if layout else _handlers.TemplateHandler()
        return handler(llama=llama, messages=messages, **given)

    def _with_images(self, message: Mapping[str, Any]) -> Mapping[str, Any]:
        def loaded(part: Mapping[str, Any]) -> Mapping[str, Any]:
            url = part.get("image_url")
            url = url.get("url") if isinstance(url, Mapping) else url
            if not isinstance(url, str) or url.startswith("data:"):
                return part
            return {**part, "image_url": "data:;base64," + base64.b64encode(self.load_image(url)).decode()}

        content = message.get("content")
        return {**message, "content": [loaded(part) for part in content]} if isinstance(content, list) else message


class Llava15ChatHandler(MTMDChatHandler):
    DEFAULT_SYSTEM_MESSAGE: ClassVar[str | None] = _CURIOUS_HUMAN
    _layout = _formats.Layout("{} ", "USER: {} ", "ASSISTANT: {}</s>", "ASSISTANT:")


class Llava16ChatHandler(Llava15ChatHandler):
    pass


class Qwen25VLChatHandler(MTMDChatHandler):
    DEFAULT_SYSTEM_MESSAGE = "You are a helpful assistant."
    _layout = _formats.LAYOUTS["chatml-function-calling"]


class NanoLlavaChatHandler(Qwen25VLChatHandler):
    DEFAULT_SYSTEM_MESSAGE = "Answer the question"


class Llama3VisionAlphaChatHandler(MTMDChatHandler):
    _layout = _formats.LAYOUTS["llama-3"]


Llama3VisionAlpha = Llama3VisionAlphaChatHandler

"""The `Llama` class."""

import json
import os
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from puna import _bodies, _native, _pretrained, _shapes, _threads, constants, types
from puna._bodies import Json
from puna._handlers import TemplateHandler
from puna._session import Session
from puna._steering import Hooks
from puna._warn import warn
from puna.cache import BaseLlamaCache, _shared_length
from puna.chat_format import get_chat_completion_handler
from puna.grammar import LlamaGrammar
from puna.hooks import Logits, LogitsProcessorList, StoppingCriteriaList
from puna.tokenizer import LlamaTokenizer

_Prompt = str | Sequence[int]
_Completions = types.CreateCompletionResponse | Iterator[types.CreateCompletionStreamResponse]
_Chats = types.CreateChatCompletionResponse | Iterator[types.CreateChatCompletionStreamResponse]


class Llama(Session):
    """A loaded model. Threads can share it, and their calls are batched into the same steps.

    >>> llama = Llama("HuggingFaceTB/SmolLM2-360M-Instruct")
    >>> llama.create_chat_completion([{"role": "user", "content": "Why is the sky blue?"}])
    """

    @classmethod
    def from_pretrained(
        cls,
        repo_id: str,
        filename: str | None = None,
        additional_files: Sequence[str] | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        local_dir_use_symlinks: bool | str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> "Llama":
        """Downloads the file that matches `filename` from the Hugging Face hub, unless it is cached, and loads it."""
        return cls(_pretrained.download(repo_id, filename, additional_files or [], local_dir, cache_dir), **kwargs)

    def __enter__(self) -> "Llama":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def set_cache(self, cache: BaseLlamaCache | None) -> None:
        """Has each completion and chat look in `cache` for its prompt, and leave its state there."""
        self.cache = cache

    def create_completion(
        self,
        prompt: _Prompt | Sequence[_Prompt],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        temperature: float = 0.8,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        logprobs: int | None = None,
        echo: bool = False,
        stop: str | Sequence[str] | None = None,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        top_k: int = 40,
        stream: bool = False,
        seed: int | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        stopping_criteria: StoppingCriteriaList | None = None,
        logits_processor: LogitsProcessorList | None = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | None = None,
        response_format: Any = None,
        **extras: Any,
    ) -> _Completions:
        """Continues a text or some tokens. A list of prompts gets a choice for each, in their order.

        `max_tokens` of None or 0 is as many as fit. `response_format` may be a pydantic model, whose instance is then
        the choice's `parsed`. `extras` are the server's other fields, such as `n`, `regex` and `min_tokens`.
        """
        response_format, shape = _bodies.split_format(response_format)
        given = dict(locals())
        if shape and echo:
            raise ValueError("with echo, the text is not only the JSON for response_format; leave one out")
        is_batch = isinstance(prompt, list | tuple) and any(not isinstance(x, int | np.integer) for x in prompt[:1])
        prompts = list(cast(Sequence[_Prompt], prompt)) if is_batch else [cast(_Prompt, prompt)]
        body = _bodies.sampling(given) | _bodies.check_extras(extras, is_chat=False)
        body |= {"prompt": [self._encoded(x) for x in prompts], "suffix": suffix, "logprobs": logprobs, "echo": echo}
        starts = [self._first_offset(x, echo) if logprobs is not None else 0 for x in prompts]
        responses = (
            _shapes.completion(response, starts, extras.get("n") or 1) for response in self._respond(body, given)
        )
        return cast(_Completions, _shapes.parse(self._deliver(responses, given), shape))

    def __call__(self, *args: Any, **kwargs: Any) -> _Completions:
        """The same as `create_completion`."""
        return self.create_completion(*args, **kwargs)

    def _first_offset(self, prompt: _Prompt, is_echoed: bool) -> int:
        if not isinstance(prompt, str):
            return 0
        if not is_echoed:
            return len(prompt)
        has_bos = self.tokenize("")[:1] == [self.token_bos()] and type(self.tokenizer_) is LlamaTokenizer
        return -len(self.detokenize([self.token_bos()], special=True).decode()) if has_bos and prompt else 0

    def _encoded(self, prompt: _Prompt) -> _Prompt:
        if isinstance(prompt, bytes | bytearray | Mapping) or not isinstance(prompt, Iterable):
            raise TypeError(f"the prompt is a {type(prompt).__name__}; give a str, tokens, or a list of those")
        if not isinstance(prompt, str):
            return list(prompt) or self._encoded("")
        if not prompt:
            return self._tokenizer.encode("", True, False) or [max(0, self.token_bos())]
        return prompt if type(self.tokenizer_) is LlamaTokenizer else self.tokenize(prompt, special=True)

    def create_chat_completion(
        self,
        messages: Iterable[types.ChatCompletionRequestMessage | Mapping[str, Any]],
        functions: Sequence[types.ChatCompletionFunction] | None = None,
        function_call: types.ChatCompletionRequestFunctionCall | None = None,
        tools: Sequence[types.ChatCompletionTool] | None = None,
        tool_choice: types.ChatCompletionToolChoiceOption | None = None,
        temperature: float = 0.2,
        top_p: float = 0.95,
        top_k: int = 40,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        stream: bool = False,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        response_format: Any = None,
        max_tokens: int | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        logits_processor: LogitsProcessorList | None = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
        **extras: Any,
    ) -> _Chats:
        """Answers a conversation.

        `response_format` may be a pydantic model, whose instance is then the message's `parsed`. `extras` are the
        server's other fields, such as `n`, `reasoning_format` and `chat_template_kwargs`.
        """
        given = {name: value for name, value in locals().items() if name not in ("self", "extras")}
        given |= {"stop": _bodies.stops(stop)} | _bodies.check_extras(extras, is_chat=True)
        given["messages"] = list(messages) if isinstance(messages, Iterator) else messages
        given["response_format"], shape = _bodies.split_format(response_format)
        name = self.chat_format or "chat_template.default"
        named = self.metadata.get(f"tokenizer.{name}") if name.startswith("chat_template.") else None
        handler = self.chat_handler or (TemplateHandler(named) if named else get_chat_completion_handler(name))
        return cast(_Chats, _shapes.parse(handler(llama=self, **given), shape))

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """The same, as the `openai` package's objects."""
        try:
            from openai.types.chat import ChatCompletion, ChatCompletionChunk
        except ImportError as error:
            raise ImportError("create_chat_completion_openai_v1 needs `pip install openai`") from error
        response = self.create_chat_completion(*args, **kwargs)
        if isinstance(response, Iterator):
            return (ChatCompletionChunk.model_validate(chunk) for chunk in response)
        return ChatCompletion.model_validate(response)

    def _respond(
        self, body: Json, given: Mapping[str, Any], template: _native.Template | None = None
    ) -> Iterator[Json]:
        """The server's response to `body`, or its chunks. Dropping this cancels the request."""
        text, hooks, cache = _bodies.dumps(self._settings(given) | body), Hooks(given), self.cache
        prompts = []
        if cache is not None:
            for prompt in (prompts := self._engine.prompts(text, template)):
                self._recall(cache, prompt)
        with closing(self._engine.start(text, template, bool(hooks))) as call:
            for item in hooks.run(call):
                if isinstance(item, str):
                    name = given.get("model") or self.model_path
                    yield _shapes.envelope(json.loads(item), name, call.end_token_count())
            sequences = [call.tokens(index) for index in range(len(prompts) or 1)]
        # The last token was drawn, and never computed.
        self._remember(sequences[0][:-1])
        if cache is not None:
            for tokens in sequences:
                self._keep(cache, tokens)

    def _keep(self, cache: BaseLlamaCache, tokens: list[int]) -> None:
        try:
            state = self._state_of(tokens[:-1])
        except ValueError as error:
            warn(f"the reply's state was not cached: {error}")
        else:
            cache[tokens] = state

    def _recall(self, cache: BaseLlamaCache, prompt: list[int]) -> None:
        # A folder of states may also hold another model's, which do not load.
        with suppress(KeyError, ValueError):
            state = cache[prompt]
            if _shared_length(state.input_ids[: state.n_tokens], prompt) > self._engine.cached_length(prompt):
                self._restore(state)

    @staticmethod
    def _deliver(responses: Iterator[Json], given: Mapping[str, Any]) -> Json | Iterator[Json]:
        if given.get("stream"):
            return responses
        (response,) = responses
        return response

    def embed(
        self, input: str | Iterable[str], normalize: bool = False, truncate: bool = True, return_count: bool = False
    ) -> Any:
        """A text's embedding, or a list of them. Without pooling, an embedding has a vector for each token.

        `truncate` cuts a text at `n_ctx` tokens, where it would otherwise be refused. With `return_count`, the result
        is a pair whose second part is the number of tokens.
        """
        if not self.context_params.embeddings:
            raise RuntimeError("this model was loaded without embedding=True; load it with that")
        texts = [input] if isinstance(input, str) else input
        inputs = [self.tokenize(text)[: self.n_ctx() if truncate else None] for text in texts]
        shape = (-1, self.n_embd()) if self.pooling_type() == constants.LLAMA_POOLING_TYPE_NONE else (-1,)
        results = [np.frombuffer(x, np.single).reshape(shape).tolist() for x in self._engine.embed(inputs, normalize)]
        result = results[0] if isinstance(input, str) else results
        return (result, sum(map(len, inputs))) if return_count else result

    def create_embedding(self, input: str | Iterable[str], model: str | None = None) -> types.CreateEmbeddingResponse:
        """The same, in the shape of OpenAI's response."""
        embeddings, count = self.embed([input] if isinstance(input, str) else input, return_count=True)
        return {
            "object": "list",
            "data": [{"object": "embedding", "embedding": x, "index": index} for index, x in enumerate(embeddings)],
            "model": model or self.model_path,
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }

    def rerank(self, query: str, documents: Iterable[str]) -> list[float]:
        """How well each document answers `query`, by a cross-encoder. Higher is better."""
        if isinstance(documents, str):
            raise TypeError("documents is one str; give a list of them")
        return self._engine.rerank(query, list(documents))

    async def acreate_completion(self, *args: Any, **kwargs: Any) -> Any:
        """`create_completion` for asyncio. With `stream=True` it gives an async iterator. Cancelling stops the work."""
        return await _awaited(lambda: self.create_completion(*args, **kwargs))

    async def acreate_chat_completion(self, *args: Any, **kwargs: Any) -> Any:
        """The same for `create_chat_completion`."""
        return await _awaited(lambda: self.create_chat_completion(*args, **kwargs))

    async def acreate_embedding(self, *args: Any, **kwargs: Any) -> types.CreateEmbeddingResponse:
        """The same for `create_embedding`."""
        return await _threads.call(lambda: self.create_embedding(*args, **kwargs))

    @staticmethod
    def logits_to_logprobs(logits: npt.ArrayLike, axis: int = -1) -> Logits:
        numbers = np.asarray(logits, np.single)
        gaps = numbers - np.nan_to_num(numbers.max(axis, keepdims=True), posinf=0, neginf=0)
        with np.errstate(divide="ignore"):
            return np.asarray(gaps - np.log(np.exp(gaps).sum(axis, keepdims=True)), np.single)

    @staticmethod
    def longest_token_prefix(a: Iterable[int], b: Iterable[int]) -> int:
        return _shared_length(a, b)


async def _awaited(work: Any) -> Json | AsyncIterator[Json]:
    result = await _threads.call(work)
    return _threads.stream(lambda: result) if isinstance(result, Iterator) else cast(Json, result)

"""The part of `Llama` that loads a model and describes it."""

import os
import secrets
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from puna import _loading, _native, constants
from puna._threads import check_caller
from puna._warn import warn
from puna.cache import BaseLlamaCache
from puna.speculative import LlamaDraftModel
from puna.tokenizer import BaseLlamaTokenizer, LlamaTokenizer

if TYPE_CHECKING:
    from puna.chat_format import LlamaChatCompletionHandler
    from puna.llama import Llama


def _compile(source: str) -> _native.Template:
    return _native.Template(source) if "{" in source else _native.Template.built_in(source)


class Base:
    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        n_gpu_layers: int = 0,
        split_mode: int = constants.LLAMA_SPLIT_MODE_LAYER,
        main_gpu: int = 0,
        tensor_split: Sequence[float] | None = None,
        devices: str | Sequence[str] | None = None,
        n_cpu_moe: int | None = None,
        rpc_servers: str | Sequence[str] | None = None,
        rpc_token: str | None = None,
        vocab_only: bool = False,
        use_mmap: bool = True,
        use_mlock: bool = False,
        kv_overrides: Mapping[str, bool | int | float | str] | None = None,
        seed: int | None = constants.LLAMA_DEFAULT_SEED,
        n_ctx: int = 512,
        n_batch: int = 512,
        n_ubatch: int = 512,
        n_threads: int | None = None,
        n_threads_batch: int | None = None,
        n_parallel: int | None = None,
        rope_scaling_type: int | None = constants.LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
        pooling_type: int = constants.LLAMA_POOLING_TYPE_UNSPECIFIED,
        attention_type: int = constants.LLAMA_ATTENTION_TYPE_UNSPECIFIED,
        rope_freq_base: float = 0.0,
        rope_freq_scale: float = 0.0,
        yarn_ext_factor: float = -1.0,
        yarn_attn_factor: float = 1.0,
        yarn_beta_fast: float = 32.0,
        yarn_beta_slow: float = 1.0,
        yarn_orig_ctx: int = 0,
        logits_all: bool = False,
        embedding: bool = False,
        offload_kqv: bool = True,
        flash_attn: bool = False,
        op_offload: bool | None = None,
        swa_full: bool | None = None,
        no_perf: bool = False,
        last_n_tokens_size: int = 64,
        mmproj: str | os.PathLike[str] | None = None,
        image_min_tokens: int | None = None,
        image_max_tokens: int | None = None,
        lora_base: str | None = None,
        lora_scale: float = 1.0,
        lora_path: str | os.PathLike[str] | None = None,
        numa: bool | int = False,
        chat_format: str | None = None,
        chat_handler: "LlamaChatCompletionHandler | None" = None,
        draft_model: LlamaDraftModel | str | os.PathLike[str] | None = None,
        prompt_lookup: bool = True,
        tokenizer: BaseLlamaTokenizer | None = None,
        type_k: int | None = None,
        type_v: int | None = None,
        spm_infill: bool = False,
        verbose: bool = True,
        **kwargs: Any,
    ) -> None:
        """Loads a GGUF file, a Hugging Face folder or `owner/repo[:TYPE]`.

        `n_ctx` is the most tokens in one request, where 0 is the model's own. `n_parallel` is how many requests run at
        once. `prompt_lookup` guesses that a reply repeats earlier text, which changes only speed. Other keywords that
        only tune llama.cpp are accepted, and so are unknown ones, since frameworks pass them.
        """
        given = {name: value for name, value in locals().items() if name not in ("self", "kwargs")}
        self._given, self.model_path, self.verbose = given, os.fspath(model_path), verbose
        path, self.metadata = _native.describe(self.model_path, check_caller)
        options = _loading.options(given, self.metadata)
        self._loaded = None if vocab_only else _native.Model(self.model_path, options, check_caller)
        for notice in self._loaded.notices() if self._loaded and verbose else ():
            warn(notice)
        self._tokenizer = self._loaded.tokenizer() if self._loaded else _native.Tokenizer(path, options)
        self._facts = self._loaded.facts() if self._loaded else self._stated_facts(n_ctx)
        if pooling_type == constants.LLAMA_POOLING_TYPE_RANK and self.pooling_type() != pooling_type:
            raise ValueError("this model is not a reranker; leave out pooling_type")

        self.tokenizer_ = tokenizer or self.tokenizer()
        self.chat_handler, self.draft_model = chat_handler, draft_model
        has_template = "tokenizer.chat_template" in {*self.metadata, *(kv_overrides or ())}
        usual_format = "chat_template.default" if has_template else "llama-2"
        self.chat_format = chat_format or (None if chat_handler else usual_format)
        # A compiled template remembers what it learnt of a tokenizer, so models cannot share one.
        self._template = lru_cache(16)(_compile)
        self.cache: BaseLlamaCache | None = None
        self.last_n_tokens_size, self.n_batch = last_n_tokens_size, min(n_batch or 512, self.n_ctx())
        self.n_threads = max(0, n_threads or 0) or _native.default_threads()
        self.n_threads_batch = max(0, n_threads_batch or 0) or self.n_threads
        self.tensor_split, self.kv_overrides = tensor_split, kv_overrides
        self.numa, self.spm_infill = int(numa), spm_infill
        self.lora_base, self.lora_path, self.lora_scale = lora_base, lora_path, lora_scale
        self.context_params = SimpleNamespace(
            **given | {"n_ctx": min(n_ctx or self.n_ctx(), self.n_ctx()), "embeddings": bool(embedding)}
        )
        self.model_params = SimpleNamespace(**given)
        self._locks = {os.getpid(): threading.RLock()}
        self._seed = seed
        self._begin()

    def _begin(self) -> None:
        """Sets up what the other parts need."""

    @property
    def _lock(self) -> AbstractContextManager[object]:
        """Guards the seed and the tokens that `eval` goes on from. After a fork, the parent's may never be freed."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _stated_facts(self, context: int) -> dict[str, int]:
        def stated(key: str) -> int:
            return int(self.metadata.get(f"{self.metadata.get('general.architecture')}.{key}", 0))

        return {
            "context": context or stated("context_length"),
            "trained_context": stated("context_length"),
            "vocabulary": self._tokenizer.size,
            "embedding_width": stated("embedding_length"),
            "pooling": stated("pooling_type"),
        }

    @property
    def _engine(self) -> _native.Model:
        if self._loaded is None:
            raise RuntimeError("this model was loaded with vocab_only=True, so it can only tokenize; load it without")
        return self._loaded

    def set_seed(self, seed: int | None) -> None:
        """Makes the replies from here on repeatable. With -1 each is random."""
        self._seed = seed

    def _take_seed(self, seed: int | None = None) -> int:
        """A call that has no seed gets the next of a series that the last one began."""
        with self._lock:
            chosen = self._seed if seed is None else seed
            if chosen is None or chosen in _loading.FRESH_SEEDS:
                self._seed = chosen
                return secrets.randbits(63)
            self._seed = (int(chosen) * 6364136223846793005 + 1442695040888963407) % 2**63
            return int(chosen) % 2**63

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = False) -> list[int]:
        """`add_bos` adds what the model expects around a text, and `special` obeys control tokens spelled in it."""
        return self.tokenizer_.tokenize(text.encode() if isinstance(text, str) else text, add_bos, special)

    def detokenize(self, tokens: Iterable[int], prev_tokens: list[int] | None = None, special: bool = False) -> bytes:
        """`special` spells out control tokens."""
        return self.tokenizer_.detokenize(list(tokens), prev_tokens=prev_tokens, special=special)

    def tokenizer(self) -> LlamaTokenizer:
        return LlamaTokenizer(cast("Llama", self))

    def n_ctx(self) -> int:
        """The most tokens in one request, prompt and reply together."""
        return self._facts["context"]

    def n_ctx_train(self) -> int:
        """The longest text that the model was made for."""
        return self._facts["trained_context"]

    def n_embd(self) -> int:
        return self._facts["embedding_width"]

    def n_vocab(self) -> int:
        return self._facts["vocabulary"]

    def pooling_type(self) -> int:
        return self._facts["pooling"]

    def token_bos(self) -> int:
        return self._tokenizer.ids["bos"]

    def token_eos(self) -> int:
        return self._tokenizer.ids["eos"]

    def token_nl(self) -> int:
        """The token for a line end, or -1."""
        return ([-1] + self._tokenizer.encode("\n", False, False))[-1]

    def close(self) -> None:
        """Frees the weights, and ends the calls in progress with `RuntimeError`. Tokenizing still works."""
        if self._loaded:
            self._loaded.close()

    def __getstate__(self) -> dict[str, Any]:
        changeable = ("chat_format", "chat_handler", "last_n_tokens_size", "verbose")
        return self._given | {"seed": self._seed} | {name: getattr(self, name) for name in changeable}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Base.__init__(self, **state)

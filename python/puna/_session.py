"""The part of `Llama` that works token by token, on one sequence that it remembers.

The engine keeps no such sequence. It has a prefix cache, so asking again for the same tokens costs only the last.
"""

import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from puna import _bodies
from puna._base import Base
from puna._steering import Hooks
from puna.grammar import LlamaGrammar
from puna.hooks import Logits, LogitsProcessorList, StoppingCriteriaList, Tokens
from puna.state import LlamaState


class Session(Base):
    def _begin(self) -> None:
        self.n_tokens = 0
        self.input_ids: Tokens = np.zeros(self.n_ctx(), np.intc)
        # The logits that are known, after the token at each position. The others are computed if they are asked for.
        self._rows: dict[int, Logits] = {}
        # What `scores` gives, and the rows that have been copied into it.
        self._table: Logits | None = None
        self._copied: dict[int, Logits] = {}

    def _remember(self, tokens: Sequence[int], logits: Logits | None = None) -> None:
        """Makes `tokens` the sequence. `logits` follow the last of them."""
        with self._lock:
            differing = np.flatnonzero(self.input_ids[: len(tokens)] != tokens)
            alike = min(differing[0] if len(differing) else len(tokens), self.n_tokens)
            first = 0 if self._given["logits_all"] else len(tokens) - 1
            self._rows = {position: row for position, row in self._rows.items() if first <= position < alike}
            self.input_ids[: len(tokens)], self.n_tokens = tokens, len(tokens)
            if logits is not None:
                self._rows[len(tokens) - 1] = logits

    def _logits(self, positions: range) -> list[Logits]:
        with self._lock:
            if missing := [position for position in positions if position not in self._rows]:
                computed = self._engine.logits(self.input_ids[: missing[-1] + 1].tolist(), missing[0])
                self._rows.update(enumerate(np.frombuffer(computed, np.single).reshape(-1, self.n_vocab()), missing[0]))
            return [self._rows[position] for position in positions]

    def _kept_positions(self) -> range:
        return range(0 if self._given["logits_all"] else max(0, self.n_tokens - 1), self.n_tokens)

    @property
    def scores(self) -> Logits:
        """Row `i` has the logits after token `i`: the last one's, or with `logits_all` every one's."""
        with self._lock:
            rows = self.n_ctx() if self._given["logits_all"] else max(self.n_batch, self.n_tokens)
            # Rows that are never written take no memory.
            if self._table is None or len(self._table) < rows:
                self._table, self._copied = np.zeros((rows, self.n_vocab()), np.single), {}
            kept = dict(zip(self._kept_positions(), self._logits(self._kept_positions()), strict=True))
            # Programs read `scores[i]` in a loop.
            for position, row in kept.items():
                if self._copied.get(position) is not row:
                    self._table[position] = row
            self._copied = kept
            return self._table

    @property
    def _input_ids(self) -> Tokens:
        return self.input_ids[: self.n_tokens]

    @property
    def _scores(self) -> Logits:
        return self.scores[: self.n_tokens]

    @property
    def eval_tokens(self) -> deque[int]:
        return deque(self._input_ids.tolist(), self.n_ctx())

    @property
    def eval_logits(self) -> deque[list[float]]:
        return deque(row.tolist() for row in self._logits(self._kept_positions()))

    def reset(self) -> None:
        """Empties the sequence."""
        self._remember([])

    def eval(self, tokens: Iterable[int]) -> None:
        """Adds to the sequence, after its first `n_tokens`."""
        with self._lock:
            before = self._input_ids.tolist()
            after = before + self._checked(tokens)
            if len(after) > len(before):
                first = len(before) if self._given["logits_all"] else len(after) - 1
                computed = np.frombuffer(self._engine.logits(after, first), np.single).reshape(-1, self.n_vocab())
                self._remember(after)
                self._rows.update(enumerate(computed, first))

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        ids = [int(token) for token in tokens]
        if unknown := [token for token in ids if not 0 <= token < self.n_vocab()]:
            raise ValueError(f"{unknown[0]} is not a token; ids are from 0 to {self.n_vocab() - 1}")
        return ids

    def _settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"repeat_last_n": self.last_n_tokens_size, "seed": self._take_seed(given.get("seed"))}

    def sample(
        self,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        temp: float = 0.8,
        repeat_penalty: float = 1.0,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_eta: float = 0.1,
        mirostat_tau: float = 5.0,
        penalize_nl: bool = True,
        logits_processor: LogitsProcessorList | None = None,
        grammar: LlamaGrammar | None = None,
        idx: int | None = None,
    ) -> int:
        """Draws a token to follow the sequence, or its token `idx`. A grammar starts afresh each time."""
        given = dict(locals())
        with self._lock:
            position = self.n_tokens - 1 if idx is None else idx
            if not 0 <= position < self.n_tokens:
                raise ValueError(f"the sequence has {self.n_tokens} tokens, so none is at {position}; call eval first")
            tokens, (logits,) = self.input_ids[: position + 1].copy(), self._logits(range(position, position + 1))
        body = self._settings(given) | _bodies.sampling(given) | {"prompt": tokens, "max_tokens": 0}
        return self._engine.draw(_bodies.dumps(body), Hooks(given).processed(tokens, logits))

    def generate(
        self,
        tokens: Iterable[int],
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        temp: float = 0.8,
        repeat_penalty: float = 1.0,
        reset: bool = True,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        penalize_nl: bool = True,
        logits_processor: LogitsProcessorList | None = None,
        stopping_criteria: StoppingCriteriaList | None = None,
        grammar: LlamaGrammar | None = None,
    ) -> Generator[int, Sequence[int] | None, None]:
        """Yields tokens after `tokens`, past any that ends a reply, until the context is full and raises `ValueError`.

        Without `reset`, `tokens` follow the sequence so far. Tokens that are sent in follow the one just yielded.
        """
        given = dict(locals())
        body, hooks, ends = self._settings(given) | _bodies.sampling(given), Hooks(given), self._tokenizer.end_tokens
        sequence = ([] if reset else self._input_ids.tolist()) + self._checked(tokens)
        while True:
            with closing(self._engine.start(_bodies.dumps(body | {"prompt": sequence}), None, True)) as call:
                sequence = call.tokens(0)
                for item in hooks.run(call):
                    if isinstance(item, np.ndarray):
                        self._remember(sequence, item)
                    elif isinstance(item, str):
                        return
                    else:
                        sent = self._checked(() if (more := (yield item)) is None else more)
                        sequence += [item, *sent]
                        if sent or item in ends or len(sequence) >= self.n_ctx():
                            break

    def save_state(self) -> LlamaState:
        """The sequence and what the model has computed of it, for `load_state` on this model in any process."""
        with self._lock:
            return self._state_of(self._input_ids.tolist(), self._logits(self._kept_positions()))

    def _state_of(self, tokens: list[int], scores: Sequence[Logits] = ()) -> LlamaState:
        saved = b""
        if tokens:
            with tempfile.TemporaryDirectory() as folder:
                self._engine.save_state(tokens, path := Path(folder, "state"))
                saved = path.read_bytes()
        rows, seed = np.array(scores, np.single).reshape(-1, self.n_vocab()), -1 if self._seed is None else self._seed
        return LlamaState(np.array(tokens, np.intc), rows, len(tokens), saved, len(saved), seed)

    def load_state(self, state: LlamaState) -> None:
        """Goes back to a saved sequence and seed. A damaged state, or another model's, raises `ValueError`."""
        if not isinstance(state, LlamaState):
            raise TypeError(f"the state is a {type(state).__name__}; give what save_state returned")
        tokens = self._restore(state)
        with self._lock:
            self._remember(tokens)
            self._rows.update(enumerate(np.array(state.scores, np.single), len(tokens) - len(state.scores)))
            self._seed = state.seed

    def _restore(self, state: LlamaState) -> list[int]:
        if not state.llama_state:
            return []
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "LlamaState")).write_bytes(state.llama_state)
            return self._engine.load_state(path)

"""Saved states, found by the longest beginning that they share with a prompt.

Every model already reuses its recent prompts. These are for sharing work between models, or across runs.
"""

import hashlib
import os
import tempfile
import threading
import time
import zipfile
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from puna.state import LlamaState

_Key = tuple[int, ...]


def _shared_length(first: Iterable[int], second: Iterable[int]) -> int:
    """How many tokens two sequences begin alike with."""
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _nearest(keys: Iterable[_Key], wanted: Sequence[int]) -> _Key | None:
    length, key = max(((_shared_length(key, wanted), key) for key in keys), default=(0, None))
    return key if length else None


class BaseLlamaCache(ABC):
    def __init__(self, capacity_bytes: int = 2 << 30) -> None:
        self.capacity_bytes = capacity_bytes

    @property
    @abstractmethod
    def cache_size(self) -> int:
        """The bytes in all its states."""

    def _find_longest_prefix_key(self, key: _Key) -> _Key | None:
        return None

    @abstractmethod
    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        """The state that shares the most with `key`. Raises `KeyError` if none shares a token."""

    def __contains__(self, key: Sequence[int]) -> bool:
        return self._find_longest_prefix_key(tuple(key)) is not None

    @abstractmethod
    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None:
        """Adds a state, and drops those used longest ago until all fit."""


class LlamaRAMCache(BaseLlamaCache):
    def __init__(self, capacity_bytes: int = 2 << 30) -> None:
        super().__init__(capacity_bytes)
        self.cache_state: OrderedDict[_Key, LlamaState] = OrderedDict()

    # Shared by all, since a lock of its own could not be pickled.
    _lock = threading.RLock()

    @property
    def cache_size(self) -> int:
        with self._lock:
            return sum(state.llama_state_size for state in self.cache_state.values())

    def _find_longest_prefix_key(self, key: _Key) -> _Key | None:
        with self._lock:
            return _nearest(self.cache_state, key)

    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        with self._lock:
            if (found := _nearest(self.cache_state, key)) is None:
                raise KeyError("no state begins as these tokens do")
            self.cache_state.move_to_end(found)
            return self.cache_state[found]

    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None:
        with self._lock:
            self.cache_state[tuple(key)] = value
            self.cache_state.move_to_end(tuple(key))
            while self.cache_state and self.cache_size > self.capacity_bytes:
                self.cache_state.popitem(last=False)


LlamaCache = LlamaRAMCache


class LlamaDiskCache(BaseLlamaCache):
    """One NumPy archive a state, with nothing pickled. Processes can share the folder, and other files stay."""

    # The number is the version of the format.
    _SUFFIX = ".puna-1.npz"
    _UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)

    def __init__(self, cache_dir: str | os.PathLike[str] = ".cache/llama_cache", capacity_bytes: int = 2 << 30) -> None:
        super().__init__(capacity_bytes)
        self._folder = Path(cache_dir)
        self._folder.mkdir(parents=True, exist_ok=True)

    def _files(self) -> list[tuple[int, int, Path]]:
        """Each one's last use, size and path, from the oldest."""
        files = []
        for path in self._folder.glob(f"*{self._SUFFIX}"):
            with suppress(FileNotFoundError):
                files.append((path.stat().st_mtime_ns, path.stat().st_size, path))
        return sorted(files)

    @staticmethod
    def _touch(path: Path) -> None:
        """The file system's own clock is too coarse to order uses."""
        with suppress(OSError):
            os.utime(path, ns=(time.time_ns(),) * 2)

    def _path(self, key: Sequence[int]) -> Path:
        return self._folder / (hashlib.sha256(np.array(key, "<i4").tobytes()).hexdigest() + self._SUFFIX)

    @property
    def cache_size(self) -> int:
        return sum(size for _, size, _ in self._files())

    def _find_longest_prefix_key(self, key: _Key) -> _Key | None:
        keys = []
        for _, _, path in self._files():
            with suppress(*self._UNREADABLE), path.open("rb") as file, np.load(file) as archive:
                keys.append(tuple(archive["key"].tolist()))
        return _nearest(keys, key)

    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        if (found := self._find_longest_prefix_key(tuple(key))) is not None:
            with suppress(*self._UNREADABLE), self._path(found).open("rb") as file, np.load(file) as archive:
                tokens, state = archive["input_ids"], archive["llama_state"].tobytes()
                self._touch(self._path(found))
                return LlamaState(tokens, archive["scores"], len(tokens), state, len(state), int(archive["seed"]))
        raise KeyError("no state begins as these tokens do")

    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            partial, state = Path(scratch) / "state.npz", np.frombuffer(value.llama_state, np.uint8)
            tokens = value.input_ids[: value.n_tokens]
            np.savez(partial, key=list(key), input_ids=tokens, scores=value.scores, llama_state=state, seed=value.seed)
            self._touch(partial)
            partial.replace(self._path(key))
        files = self._files()
        while files and sum(size for _, size, _ in files) > self.capacity_bytes:
            files.pop(0)[2].unlink(missing_ok=True)

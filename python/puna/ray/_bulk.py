"""Ray Data stages. Each actor holds a model, and runs a batch's rows together."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow
from ray.data import ActorPoolStrategy, Dataset

from puna.constants import LLAMA_POOLING_TYPE_NONE
from puna.llama import Llama
from puna.ray._workers import threads_of

_AT_ONCE = 16

_Row = dict[str, Any]


class _Stage:
    def __init__(self, model: str, load: _Row, column: str, request: _Row) -> None:
        self._llama, self._column, self._request = Llama(model, **load), column, request
        self._threads = ThreadPoolExecutor(load["n_parallel"])

    def _check(self, rows: list[Any]) -> None:
        """A mistake in the settings fails the job, and not each row."""
        raise NotImplementedError

    def _columns(self) -> dict[str, pyarrow.DataType]:
        raise NotImplementedError

    def _answer(self, given: Any) -> _Row:
        raise NotImplementedError

    def _answer_or_error(self, given: Any) -> _Row:
        """One row that is too long must not end a job of millions."""
        try:
            if given is None:
                raise ValueError(f"{self._column} is null; fill or filter it")
            return self._answer(given)
        except (ValueError, TypeError) as error:
            return {"error": str(error)}

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        columns = self._columns() | {"error": pyarrow.string()}
        if self._column not in batch.column_names:
            raise ValueError(f"there is no column {self._column!r}; name one of {batch.column_names}")
        if taken := sorted(columns.keys() & set(batch.column_names)):
            raise ValueError(f"the results would replace the columns {taken}; rename those")
        self._check(inputs := batch[self._column].to_pylist())
        rows = list(self._threads.map(self._answer_or_error, inputs))
        for name, kind in columns.items():
            batch = batch.append_column(name, pyarrow.array([row.get(name) for row in rows], kind))
        return batch


class _Generator(_Stage):
    def _check(self, rows: list[Any]) -> None:
        brief = self._request | {"max_tokens": 1, "response_format": None, "min_tokens": 0}
        if any(isinstance(given, list) for given in rows):
            self._llama.create_chat_completion([{"role": "user", "content": "a"}], **brief)
        if any(isinstance(given, str) for given in rows):
            self._llama.create_completion("a", **brief)

    def _columns(self) -> dict[str, pyarrow.DataType]:
        return {"reply": pyarrow.string(), "finish_reason": pyarrow.string()}

    def _answer(self, given: Any) -> _Row:
        create: Any = self._llama.create_completion if isinstance(given, str) else self._llama.create_chat_completion
        choice = create(given, **self._request)["choices"][0]
        text = choice["text"] if "text" in choice else choice["message"]["content"]
        return {"reply": text, "finish_reason": choice["finish_reason"]}


class _Embedder(_Stage):
    def _check(self, rows: list[Any]) -> None:
        if self._llama.pooling_type() == LLAMA_POOLING_TYPE_NONE:
            raise ValueError(
                'this model gives a vector for each token; choose a pooling, as in load={"pooling_type": 1}'
            )

    def _columns(self) -> dict[str, pyarrow.DataType]:
        return {"embedding": pyarrow.list_(pyarrow.float32())}

    def _answer(self, given: Any) -> _Row:
        if not isinstance(given, str):
            raise TypeError(f"{self._column} is a {type(given).__name__}; give text")
        return {"embedding": self._llama.embed(given, **self._request)}


def _apply(
    dataset: Dataset, stage: type[_Stage], arguments: tuple[str, _Row, str, _Row], cpus: float, actors: int | None
) -> Dataset:
    model, load, column, request = arguments
    usual = {"n_ctx": 0, "n_threads": threads_of(cpus), "n_parallel": _AT_ONCE, "verbose": False}
    return dataset.map_batches(
        stage,
        fn_constructor_args=(model, usual | load, column, request),
        batch_format="pyarrow",
        batch_size=4 * (usual | load)["n_parallel"],
        compute=ActorPoolStrategy(size=actors) if actors else ActorPoolStrategy(min_size=1),
        num_cpus=cpus,
    )


def generate(
    dataset: Dataset,
    model: str | os.PathLike[str],
    *,
    column: str = "prompt",
    cpus: float = 1,
    actors: int | None = None,
    load: Mapping[str, Any] | None = None,
    **request: Any,
) -> Dataset:
    """Adds `reply`, `finish_reason` and `error` to each row, whose `column` is a text or a list of messages.

    `load` has keywords for `Llama`, and the others go to its calls. A row that cannot be answered has only an `error`.
    With a `seed`, a batch that Ray runs again after a failure gets the same replies. `actors` is by default as many as
    the cluster has room for.
    """
    if request.get("stream") or request.get("n", 1) != 1:
        raise ValueError("a row holds one whole reply; leave out stream and n")
    arguments = (os.fspath(model), dict(load or {}), column, {"max_tokens": 256} | request)
    return _apply(dataset, _Generator, arguments, cpus, actors)


def embed(
    dataset: Dataset,
    model: str | os.PathLike[str],
    *,
    column: str = "text",
    normalize: bool = True,
    truncate: bool = False,
    cpus: float = 1,
    actors: int | None = None,
    load: Mapping[str, Any] | None = None,
) -> Dataset:
    """Adds `embedding` and `error` to each row. A text that does not fit is an error, unless `truncate` cuts it."""
    request = {"normalize": normalize, "truncate": truncate}
    return _apply(
        dataset, _Embedder, (os.fspath(model), {"embedding": True} | dict(load or {}), column, request), cpus, actors
    )

"""Runs a caller's logits processors and stopping criteria on a call in progress."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from puna import _native
from puna._threads import check_caller
from puna.hooks import Logits, LogitsProcessorList, StoppingCriteriaList, Tokens


def listed(hooks: Any) -> list[Any]:
    """A subclass of a list may have a way of its own to be called."""
    if callable(hooks) and type(hooks) not in (LogitsProcessorList, StoppingCriteriaList):
        return [hooks]
    if not isinstance(hooks, Iterable | None) or not all(map(callable, each := list(hooks or ()))):
        raise TypeError(f"{hooks!r} cannot be called with tokens and logits; give a function, or a list of them")
    return each


class Hooks:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.process = LogitsProcessorList(listed(given.get("logits_processor")))
        self.should_stop = StoppingCriteriaList(listed(given.get("stopping_criteria")))

    def __bool__(self) -> bool:
        return bool(self.process or self.should_stop)

    def processed(self, tokens: Tokens, logits: Logits) -> bytes:
        changed = self.process(tokens, logits.copy())
        best = changed.max()
        if self.process and not best > -np.inf:
            fault = "returned NaN" if np.isnan(best) else "forbade every token"
            raise ValueError(f"a logits processor {fault}; have it leave at least one number, and -inf for the rest")
        # Programs force a token by making it infinitely likely.
        return (np.where(changed == best, 0, -np.inf).astype(np.single) if best == np.inf else changed).tobytes()

    def run(self, call: _native.Call) -> Iterator[str | int | Logits]:
        """A call's JSON, tokens and logits. The hooks answer the logits."""
        while output := call.next():
            check_caller()
            index, item = output
            if not isinstance(item, bytearray):
                yield item
                continue
            yield (logits := np.frombuffer(item, np.single))
            tokens = np.array(call.tokens(index) if self else [], np.intc)
            changed = self.processed(tokens, logits) if self.process else None
            if self.should_stop(tokens, logits):
                call.stop(index)
            else:
                call.answer(index, changed)

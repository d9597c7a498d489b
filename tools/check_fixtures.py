"""Checks that llama.cpp gives transformers' logits for each GGUF file in fixtures/.

This shows that the files follow llama.cpp's conventions, and not only puna's. Needs llama-cpp-python.
"""

import json
import sys
from pathlib import Path
from typing import Any

import llama_cpp

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"

# llama.cpp rounds activations to the type of the weights, and BF16 has under three digits.
TOLERANCE = 0.1


def largest_error(path: Path) -> float:
    expected = json.loads(path.with_suffix(".logits.json").read_text())
    model: Any = llama_cpp.Llama(str(path), n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    model.eval(expected["tokens"])
    return max(float(abs(model.scores[int(position)] - row).max()) for position, row in expected["logits"].items())


def main() -> int:
    errors = {path.name: largest_error(path) for path in sorted(FIXTURES.glob("*.gguf"))}
    for name, error in errors.items():
        print(f"{name}: largest error {error:.4f}")
    return 0 if errors and all(error < TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

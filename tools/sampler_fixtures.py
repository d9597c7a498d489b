"""Writes crates/sample/tests/chains.jsonl: what llama.cpp's samplers leave of random logits, in random orders.

Needs llama-cpp-python. Run it as `python tools/sampler_fixtures.py`.
"""

import ctypes
import json
import math
import random
from pathlib import Path
from typing import Any

import llama_cpp as lib

OUTPUT = Path(__file__).resolve().parent.parent / "crates/sample/tests/chains.jsonl"
VOCABULARY = 24

Case = dict[str, Any]


def random_case(rng: random.Random) -> Case:
    def between(low: float, high: float) -> float:
        return round(rng.uniform(low, high), 3)

    order = "".join(rng.sample("eskypmxt", rng.randint(1, 6)))
    # llama.cpp's top-n-sigma leaves dropped tokens in the list, which spoils the entropy of any later step.
    after_sigma = order.partition("s")[2]
    return {
        "order": order.replace("y", "") if "y" in after_sigma else order,
        "logits": [logit / 100 for logit in rng.sample(range(-300, 300), VOCABULARY)],
        "history": rng.choices(range(VOCABULARY), k=12),
        "temperature": between(0.5, 1.5),
        "range": 0 if "t" in after_sigma else rng.choice([0, between(0.1, 0.7)]),
        "exponent": between(0.5, 2),
        "top_k": rng.randint(4, 20),
        "top_p": between(0.6, 0.99),
        "min_p": between(0.01, 0.2),
        "typical": between(0.4, 0.99),
        "sigma": between(1, 3),
        "xtc": between(0.05, 0.2),
        "repeat": between(1, 1.5),
        "presence": between(0, 1),
        "frequency": between(0, 0.5),
    }


def new_sampler(letter: str, case: Case) -> Any:
    name, *arguments = {
        "e": ("penalties", VOCABULARY, 64, case["repeat"], case["frequency"], case["presence"]),
        "s": ("top_n_sigma", case["sigma"]),
        "k": ("top_k", case["top_k"]),
        "y": ("typical", case["typical"], 0),
        "p": ("top_p", case["top_p"], 0),
        "m": ("min_p", case["min_p"], 0),
        "x": ("xtc", 1.0, case["xtc"], 0, 0),
        "t": ("temp_ext", case["temperature"], case["range"], case["exponent"]),
    }[letter]
    return getattr(lib, f"llama_sampler_init_{name}")(*arguments)


def distribution(case: Case) -> list[tuple[int, float]]:
    data = (lib.llama_token_data * VOCABULARY)(*[(token, logit, 0) for token, logit in enumerate(case["logits"])])
    candidates = lib.llama_token_data_array(data, VOCABULARY, -1, False)
    for letter in case["order"]:
        sampler = new_sampler(letter, case)
        for token in case["history"]:
            lib.llama_sampler_accept(sampler, token)
        lib.llama_sampler_apply(sampler, ctypes.byref(candidates))
        lib.llama_sampler_free(sampler)
    kept = sorted((one.id, one.logit) for one in candidates.data[: candidates.size] if one.logit > -math.inf)
    highest = max(logit for _, logit in kept)
    total = sum(math.exp(logit - highest) for _, logit in kept)
    return [(token, round(math.exp(logit - highest) / total, 5)) for token, logit in kept]


def main() -> None:
    rng = random.Random(0)
    cases = [random_case(rng) for _ in range(150)]
    lines = [json.dumps(case | {"expected": distribution(case)}, separators=(",", ":")) for case in cases]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures generation from Python. Each figure is the median ratio of runs that take turns.

python_speed.py [--rounds N] [-n TOKENS] [-t THREADS] [--binary PUNA] MODEL

It times the installed `puna` package, which should be a release build. Without --binary, `bench` is that package's too.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from puna import Llama

CALLERS = 8


def compare(name: str, rounds: int, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    pairs = []
    for turn in range(rounds):
        results = {run: run() for run in ((ours, theirs) if turn % 2 else (theirs, ours))}
        pairs.append((results[ours], results[theirs]))
    ratios = sorted(a / b for a, b in pairs)
    first, second = (statistics.median(side) for side in zip(*pairs, strict=True))
    spread = f"{ratios[0]:.3f} to {ratios[-1]:.3f}"
    print(f"{name}: {first:.1f} / {second:.1f}, ratio {statistics.median(ratios):.3f} ({spread})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("-n", type=int, default=128, dest="tokens")
    parser.add_argument("-t", type=int, dest="threads")
    parser.add_argument("--binary")
    parser.add_argument("model")
    args = parser.parse_args()
    # As in `bench`, the weights are repacked before the clock starts, and every token costs one row of a step.
    llama = Llama(args.model, n_ctx=args.tokens + 1, n_threads=args.threads, use_mmap=False, prompt_lookup=False)
    seeds = count()

    def bench() -> float:
        command = [args.binary] if args.binary else [sys.executable, "-m", "puna"]
        flags = ["-p", "0", "-n", str(args.tokens), "-t", str(llama.n_threads), "-r", "1", "--no-mmap", "-o", "json"]
        report = subprocess.run([*command, "bench", args.model, *flags], stdout=subprocess.PIPE, check=True)
        return float(json.loads(report.stdout)[0]["avg_ts"])

    def complete(stream: bool) -> None:
        """Samples with the usual settings, after a prompt of one token."""
        seed = next(seeds)
        prompt = [llama.n_vocab() // 2 + seed % 100]
        reply = llama(prompt, max_tokens=args.tokens, ignore_eos=True, seed=seed, cache_prompt=False, stream=stream)
        *_, last = reply if isinstance(reply, Iterator) else [reply]
        assert last["choices"][0]["finish_reason"] == "length"

    def python(callers: int, stream: bool = False) -> float:
        # `bench` has an untimed run before each timed one too.
        llama("Warm", max_tokens=8, ignore_eos=True, cache_prompt=False)
        began = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(complete, [stream] * callers))
        return float(callers * args.tokens / (time.perf_counter() - began))

    compare("Python / bench, tokens a second", args.rounds, lambda: python(1), bench)
    compare("Python, streaming / bench, tokens a second", args.rounds, lambda: python(1, True), bench)
    compare(f"{CALLERS} Python threads / 1, tokens a second", args.rounds, lambda: python(CALLERS), lambda: python(1))


if __name__ == "__main__":
    main()

"""Times puna's tokenizer and llama.cpp's in turn, by CPU time, and prints the best of each as rows of a table.

Needs a native build of llama-cpp-python. Run it as `python tools/tokenizer_speed.py TEXT VOCABULARY.gguf...`.
"""

import subprocess
import sys
import time
from pathlib import Path

import llama_cpp

ROUNDS = 3


def time_puna(text: Path, model: Path) -> tuple[float, int]:
    command = ["cargo", "bench", "--quiet", "-p", "puna-text", "--bench", "encode", "--", str(text), str(model)]
    milliseconds, _, count, *_ = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    return float(milliseconds), int(count)


def time_llama_cpp(text: Path, model: Path) -> tuple[float, int]:
    options = llama_cpp.llama_model_default_params()
    options.vocab_only = True
    loaded = llama_cpp.llama_model_load_from_file(bytes(model), options)
    vocabulary, data = llama_cpp.llama_model_get_vocab(loaded), text.read_bytes()
    ids = (llama_cpp.llama_token * (4 * len(data)))()
    times = []
    for _ in range(ROUNDS):
        began = time.thread_time()
        count = llama_cpp.llama_tokenize(vocabulary, data, len(data), ids, len(ids), False, True)
        times.append(time.thread_time() - began)
    llama_cpp.llama_model_free(loaded)
    return min(times) * 1e3, count


def main(text: Path, *models: Path) -> None:
    print("| vocabulary | puna, ms | llama.cpp, ms | ratio | tokens |")
    for model in models:
        rounds = [(time_puna(text, model), time_llama_cpp(text, model)) for _ in range(ROUNDS)]
        (ours, our_count), (theirs, their_count) = (min(side) for side in zip(*rounds, strict=True))
        cells = [model.stem, f"{ours:.1f}", f"{theirs:.0f}", f"{theirs / ours:.1f}×", f"{our_count}, {their_count}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))

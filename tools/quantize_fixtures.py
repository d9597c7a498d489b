"""Records what llama.cpp's quantizing tools answer, for the tests of `quantize`, `convert` and `cli`.

Run it as `python tools/quantize_fixtures.py PREFIX [errors|mixes|importance|divergence]...`, where PREFIX holds
llama.cpp's `bin` and `lib`. It needs the `gguf` package.
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt

ROOT = Path(__file__).resolve().parent.parent
MODELS, CONVERT = ROOT / "fixtures", ROOT / "crates/convert/tests/fixtures"
Floats = npt.NDArray[np.float32]
# A tensor's name without its layer, its shape, and the layers that have it (None outside them).
Part = tuple[str, list[int], list[int] | None]

TYPES = """Q8_0 Q5_1 Q5_0 Q4_1 Q4_0 Q6_K Q5_K Q4_K Q3_K Q2_K IQ4_NL IQ4_XS MXFP4 TQ1_0 TQ2_0 Q1_0
IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S""".split()
MIXES = """Q1_0 IQ1_S TQ1_0 IQ1_M TQ2_0 IQ2_XXS IQ2_XS IQ2_S IQ2_M Q2_K_S Q2_K IQ3_XXS IQ3_XS Q3_K_S IQ3_S IQ3_M Q3_K_M
Q3_K_L IQ4_XS MXFP4_MOE Q4_0 IQ4_NL Q4_K_S Q4_K_M Q4_1 Q5_0 Q5_K_S Q5_K_M Q5_1 Q6_K Q8_0 F16 BF16 F32""".split()


def llama(prefix: Path, tool: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (prefix / "bin" / f"llama-{tool}", *arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True, cwd=CONVERT)


def draws(seed: int, count: int) -> Floats:
    """Numbers from -1 to 1. The tests draw the same ones."""
    numbers = []
    for _ in range(count):
        seed = (seed * 1664525 + 1013904223) % 2**32
        numbers.append((seed >> 8) / 2**23 - 1)
    return np.array(numbers, np.float32)


def dequantize(library: ctypes.CDLL, name: str, blocks: npt.NDArray[np.uint8], shape: tuple[int, ...]) -> Floats:
    numbers = np.empty(shape, np.float32)
    decode = library[f"dequantize_row_{name.lower().replace('_k', '_K')}"]
    decode(blocks.ctypes, numbers.ctypes, ctypes.c_int64(numbers.size))
    return numbers


def requantize(library: ctypes.CDLL, name: str, numbers: Floats, importance: Floats | None) -> Floats:
    """A matrix as llama.cpp rounds it to the type of that name."""
    blocks, sizes = np.zeros(numbers.nbytes, np.uint8), map(ctypes.c_int64, (0, *numbers.shape))
    given = None if importance is None else importance.ctypes
    library.ggml_quantize_chunk(gguf.GGMLQuantizationType[name].value, numbers.ctypes, blocks.ctypes, *sizes, given)
    return dequantize(library, name, blocks, numbers.shape)


def errors(prefix: Path, _: Path) -> None:
    library, rows, columns = ctypes.CDLL(str(prefix / "lib/libggml-base.so")), 32, 512
    a, b, c, d = draws(1, 4 * rows * columns).reshape(rows, columns, 4).transpose(2, 0, 1)
    numbers = np.ascontiguousarray((a + b + c) * (d * d + 1) / 64, np.float32)
    uneven = (draws(2, columns) + np.float32(1.25)) ** 4
    lines = ["# type, and llama.cpp's relative squared error with uneven importance, then with none"]
    for name in TYPES:
        kind, found = gguf.GGMLQuantizationType[name], []
        for importance in (uneven, None):
            weights = np.ones_like(uneven) if importance is None else importance
            is_given = importance is not None or library.ggml_quantize_requires_imatrix(kind.value) & 1
            rounded = requantize(library, name, numbers, weights if is_given else None)
            found.append(((rounded - numbers).astype(float) ** 2 * weights).sum() / (numbers**2 * weights).sum())
        lines.append(f"{name} {found[0]:.5e} {found[1]:.5e}")
    (ROOT / "crates/quantize/tests/fixtures/errors.txt").write_text("\n".join(lines) + "\n")


def outline(
    architecture: str,
    layers: int,
    widths: tuple[int, int] = (256, 512),
    sharing: int = 1,
    experts: int = 0,
    tied: bool = False,
) -> dict[str, Any]:
    """A model's settings, and the tensors that mixes tell apart."""
    width, hidden = widths
    every, square = list(range(layers)), [8, width]
    settings = {"block_count": layers, "attention.head_count": 8, "attention.head_count_kv": 8 // sharing}
    settings |= {"context_length": 64, "embedding_length": width, "feed_forward_length": hidden}
    parts: list[Part] = [("token_embd", square, None), ("attn_norm", [width], every)]
    parts += [] if tied else [("output", square, None)]
    attending = every[3::4] if architecture == "qwen35" else every
    names = ["attn_qkv"] if architecture == "falcon" else ["attn_q", "attn_k", "attn_v"]
    parts += [(name, square, attending) for name in [*names, "attn_output"]]
    if architecture == "qwen35":
        recurrent = [layer for layer in every if layer not in attending]
        parts += [(name, square, recurrent) for name in ("attn_qkv", "attn_gate", "ssm_out")]
        parts += [("ssm_conv1d", [width, 4], recurrent)]
        settings |= {f"ssm.{key}": 4 for key in "conv_kernel inner_size state_size time_step_rank group_count".split()}
    suffixes: dict[str, list[int]] = {"": []}
    if experts:
        settings |= {"expert_count": experts, "expert_used_count": 2}
        parts += [("ffn_gate_inp", [experts, width], every)]
        suffixes = {"_exps": [experts], "_shexp": []} if architecture == "qwen2moe" else {"_exps": [experts]}
    for suffix, stack in suffixes.items():
        for name, columns in (("gate", width), ("up", width), ("down", hidden)):
            parts += [(f"ffn_{name}{suffix}", [*stack, 2, columns], every)]
    return {"architecture": architecture, "settings": settings, "tensors": parts}


def tensor_name(part: str, layer: int | None) -> str:
    return f"{part}.weight" if layer is None else f"blk.{layer}.{part}.weight"


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_outline(model: dict[str, Any], path: Path, imatrix: Path) -> None:
    writer = gguf.GGUFWriter(path, model["architecture"])
    for key, count in model["settings"].items():
        writer.add_uint32(f"{model['architecture']}.{key}", count)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    writer.add_rope_dimension_sections([4, 4, 4, 0])
    for part, shape, layers in model["tensors"]:
        for layer in layers or [None]:
            writer.add_tensor(tensor_name(part, layer), np.ones(shape, np.float32))
    finish(writer)
    # A dry run asks only whether there is an importance matrix.
    name, count = b"token_embd.weight", model["settings"]["embedding_length"]
    start, counts = np.array([1, len(name)], "<i4"), np.array([1, count], "<i4")
    imatrix.write_bytes(start.tobytes() + name + counts.tobytes() + np.ones(count, "<f4").tobytes())


def summary(log: str, parts: list[Part]) -> str:
    """The commonest type, and then each exception as its part, its type and its layers unless it holds for all."""
    listed = re.findall(r"^\[ *\d+/ *\d+\] +(\S+) +- \[.*?\], type = +(\w+),[^(\n]*(?:\((\w+)\))?", log, re.MULTILINE)
    types = {name: (new or old).upper() for name, old, new in listed}
    usual, exceptions = Counter(types.values()).most_common(1)[0][0], []
    for part, _, layers in parts:
        homes: Sequence[int | None] = [None] if layers is None else layers
        chosen = {layer: types[tensor_name(part, layer)] for layer in homes}
        for kind in sorted(set(chosen.values()) - {usual}):
            places = [str(layer) for layer in chosen if chosen[layer] == kind]
            exceptions.append(" ".join([part, kind, *(places if len(places) < len(chosen) else [])]))
    return ",".join([usual, *exceptions])


def mixes(prefix: Path, scratch: Path) -> None:
    models = {
        "dense": outline("llama", 18),
        "grouped and tied": outline("llama", 18, sharing=4, tied=True),
        "80 layers": outline("llama", 80, sharing=8),
        "8 experts": outline("llama", 8, sharing=4, experts=8),
        "128 experts": outline("qwen2moe", 8, sharing=2, experts=128),
        "rows of 96": outline("llama", 8, widths=(96, 512), sharing=2),
        "rows of 40": outline("llama", 8, widths=(256, 40), tied=True),
        "falcon": outline("falcon", 16, sharing=8),
        "hybrid": outline("qwen35", 16, sharing=4, tied=True),
    }
    path, imatrix, lines = scratch / "model.gguf", scratch / "imatrix.dat", []
    for label, model in models.items():
        write_outline(model, path, imatrix)
        lines.append(json.dumps({"model": label, **model}, separators=(",", ":")))
        for mix in MIXES:
            found = []
            for flags in ([], ["--imatrix", str(imatrix)]):
                try:
                    log = llama(prefix, "quantize", "--dry-run", *flags, path, mix).stderr
                    found.append(summary(log, model["tensors"]))
                except subprocess.CalledProcessError as failure:
                    if "no tensor type fallback" not in failure.stderr:
                        raise
                    found.append("refused")
            # The second answer, which is with an importance matrix, is left out if it is the same.
            lines.append("|".join([mix, *dict.fromkeys(found)]))
    (CONVERT / "mixes.txt").write_text("\n".join(lines) + "\n")


def with_letters(model: Path, path: Path) -> Path:
    """A copy of a model that has no vocabulary, with that of `letters.json`."""
    reader = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "tokenizer.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(list(json.loads((CONVERT / "letters.json").read_text())["model"]["vocab"]))
    # llama.cpp needs a merge, so this is one that no text has.
    writer.add_token_merges(["? !"])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    finish(writer)
    return path


def importance(prefix: Path, scratch: Path) -> None:
    letters = "abcdefghijklmnopqrstuvwxyzABCDEF"
    pieces = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    model = {"type": "BPE", "vocab": {letter: index for index, letter in enumerate(letters)}, "merges": []}
    tokenizer = {"added_tokens": [], "pre_tokenizer": pieces, "decoder": pieces, "model": model}
    (CONVERT / "letters.json").write_text(json.dumps(tokenizer) + "\n")
    (CONVERT / "letters.txt").write_text("".join(letters[int(16 * draw + 16)] for draw in draws(3, 400)))
    for name in ("tiny-llama", "mixtral", "deepseek3", "qwen35-moe"):
        path = MODELS / f"{name}.gguf"
        if not (MODELS / name / "tokenizer.json").exists():
            path = with_letters(path, scratch / path.name)
        # The text's path goes into the file.
        flags = ["-m", path, "-f", "letters.txt", "-c", 64, "-b", 64, "--chunks", 3, "-t", 1, "-fa", "off"]
        for form in ["gguf", "dat"] if name == "mixtral" else ["gguf"]:
            llama(prefix, "imatrix", *flags, "--output-format", form, "-o", f"{name}.imatrix.{form}")


def divergence(prefix: Path, scratch: Path) -> None:
    folder, text = ROOT / "crates/cli/tests/fixtures", scratch / "text.txt"
    text.write_text("".join(f"Hello there, {number * number}!\n" for number in range(60)))
    flags = ["-m", MODELS / "tiny-llama.gguf", "-f", text, "-t", 1, "--kl-divergence-base"]
    llama(prefix, "perplexity", *flags, folder / "tiny-llama.kld", "-c", 16, "-b", 16, "--chunks", 2)
    # It gives its full report only for 100 tokens or more.
    flags += [scratch / "base.kld", "-c", 64, "-b", 64, "--chunks", 5]
    llama(prefix, "perplexity", *flags)
    report = llama(prefix, "perplexity", *flags, "--kl-divergence", "--rope-freq-base", 100).stdout
    (folder / "divergence.txt").write_text(report[report.index("====== Perplexity") :].rstrip() + "\n")


def main() -> None:
    jobs = {job.__name__: job for job in (errors, mixes, importance, divergence)}
    prefix = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:] or jobs:
        with tempfile.TemporaryDirectory() as scratch:
            jobs[name](prefix, Path(scratch))


if __name__ == "__main__":
    main()

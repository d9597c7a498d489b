"""Quantizes one layer of a real model to every type, and compares its importance-weighted error with llama.cpp's.

quantize_errors.py PUNA MODEL.gguf IMATRIX.gguf [LAYER]

Each file is also run by llama.cpp, and decoded by `gguf`. It needs the `gguf` and `llama-cpp-python` packages.
"""

import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from quantize_fixtures import TYPES, Floats, dequantize, finish, requantize

# The original, and not the package in compat/.
llama_cpp: Any = import_module("llama_cpp")
# llama.cpp takes minutes for a whole layer of the slow types.
ROWS = slice(None, None, 16)


def keep_layer(source: str, layer: int, path: Path) -> Any:
    """Copies a model or an importance matrix, with that layer as its only one."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields.get("general.architecture")
    writer = gguf.GGUFWriter(path, architecture.contents() if architecture else "")
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            value = 1 if key.endswith(".block_count") else field.contents()
            writer.add_key_value(key, value, field.types[0], field.types[-1])
    for tensor in reader.tensors:
        if tensor.name.startswith(f"blk.{layer}.") or not tensor.name.startswith("blk."):
            writer.add_tensor(tensor.name.replace(f"blk.{layer}.", "blk.0."), tensor.data, raw_dtype=tensor.tensor_type)
    finish(writer)
    return gguf.GGUFReader(path)


def matrices(reader: Any) -> Iterator[Any]:
    return (tensor for tensor in reader.tensors if tensor.name.startswith("blk.") and len(tensor.shape) == 2)


def decode(tensor: Any) -> Floats:
    return np.ascontiguousarray(gguf.dequantize(tensor.data[ROWS], tensor.tensor_type), np.float32)


def main() -> None:
    puna, model, imatrix, *layer = sys.argv[1:]
    library = ctypes.CDLL(str(Path(llama_cpp.__file__).parent / "lib/libggml-base.so"))
    with tempfile.TemporaryDirectory() as scratch:
        source, sums, output = (Path(scratch) / f"{name}.gguf" for name in ("source", "sums", "output"))
        number = int(layer[0]) if layer else 0
        exact = {tensor.name: decode(tensor) for tensor in matrices(keep_layer(model, number, source))}
        importance = {tensor.name: tensor.data.ravel() for tensor in keep_layer(imatrix, number, sums).tensors}
        for name in TYPES:
            flags = ["--quiet", "--imatrix", str(sums), "--token-embedding-type", "BF16"]
            subprocess.run(
                [puna, "quantize", *flags, "--tensor-type", f"blk={name}", source, output, "Q8_0"], check=True
            )
            llama = llama_cpp.Llama(str(output), n_ctx=16, n_threads=1, logits_all=True, verbose=False)
            llama.eval([100, 200])
            assert np.isfinite(llama.scores[:2]).all() and llama.scores[:2].any()
            llama.close()
            ratios = []
            for tensor in matrices(gguf.GGUFReader(output)):
                assert tensor.tensor_type.name == name
                numbers = exact[tensor.name]
                weights = importance[f"{tensor.name}.in_sum2"] / importance[f"{tensor.name}.counts"]
                read = dequantize(library, name, np.ascontiguousarray(tensor.data[ROWS]), numbers.shape)
                # `gguf` opens Q1_0, but has no decoder for it.
                assert name == "Q1_0" or np.allclose(decode(tensor), read)
                rounded = (read, requantize(library, name, numbers, weights))
                ours, theirs = (((side - numbers).astype(float) ** 2 * weights).sum() for side in rounded)
                ratios.append(ours / theirs)
            print(f"{name}: {min(ratios):.3f} to {max(ratios):.3f} of llama.cpp's error", flush=True)
            output.unlink()


if __name__ == "__main__":
    main()

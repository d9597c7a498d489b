"""Writes crates/format/tests/fixtures with the reference packages: pip install gguf safetensors.

Run it as `python tools/format_fixtures.py PATH/TO/libggml-base.so`. That library decodes what the package cannot.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt
from gguf import quants
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType
from gguf.gguf_writer import GGUFWriter
from safetensors.numpy import save_file

FIXTURES = Path(__file__).resolve().parent.parent / "crates/format/tests/fixtures"
NOT_WEIGHTS = {"Q8_1", "Q8_K", "I8", "I16", "I32", "I64", "F64"}
ROWS, COLUMNS = 2, 512


def decode(blocks: npt.NDArray[np.uint8], kind: GGMLQuantizationType) -> npt.NDArray[np.float32]:
    values: npt.NDArray[np.float32]
    try:
        values = quants.dequantize(blocks, kind)
    except NotImplementedError:
        block_len, block_bytes = GGML_QUANT_SIZES[kind]
        values = np.empty((*blocks.shape[:-1], blocks.shape[-1] // block_bytes * block_len), np.float32)
        function = ctypes.CDLL(sys.argv[1])[f"dequantize_row_{kind.name.lower()}"]
        function(blocks.ctypes, values.ctypes, ctypes.c_int64(values.size))
    return values


def random_blocks(kind: GGMLQuantizationType) -> npt.NDArray[np.uint8]:
    """Random bytes, with blocks drawn again until finite, since NaN bits vary by processor."""
    rng = np.random.default_rng(kind.value)
    block_len, block_bytes = GGML_QUANT_SIZES[kind]
    blocks: list[npt.NDArray[np.uint8]] = []
    while len(blocks) * block_len < ROWS * COLUMNS:
        block = rng.integers(0, 256, block_bytes, dtype=np.uint8)
        with np.errstate(all="ignore"):
            if np.isfinite(decode(block, kind)).all():
                blocks.append(block)
    return np.concatenate(blocks).reshape(ROWS, -1)


def finish(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_blocks() -> None:
    writer = GGUFWriter(FIXTURES / "blocks.gguf", "test")
    for kind, sizes in GGML_QUANT_SIZES.items():
        writer.add_array(f"type.{kind.name}", [kind.value, *sizes])
    for name, kind in GGMLQuantizationType.__members__.items():
        if name in NOT_WEIGHTS:
            continue
        blocks = random_blocks(kind)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        writer.add_tensor(f"{name}.decoded", decode(blocks, kind))
    finish(writer)


def write_codebooks() -> None:
    """Every entry, since random blocks reach only a few."""
    writer = GGUFWriter(FIXTURES / "codebooks.gguf", "test")
    for kind in [quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S, quants.IQ1_S]:
        kind.init_grid()
        writer.add_tensor(kind.qtype.name, kind.grid.astype(np.int8).flatten())
    finish(writer)


def write_values() -> None:
    """Every value type alone and in a list, at an alignment other than the default."""
    writer = GGUFWriter(FIXTURES / "values.gguf", "test")
    writer.add_custom_alignment(64)
    values: dict[str, object] = {
        "UINT8": 200,
        "INT8": -100,
        "UINT16": 60_000,
        "INT16": -30_000,
        "UINT32": 4_000_000_000,
        "INT32": -2_000_000_000,
        "UINT64": 2**63 + 1,
        "INT64": -(2**62),
        "FLOAT32": 1.5,
        "FLOAT64": 0.1,
        "BOOL": True,
        "STRING": "pūna",
    }
    for name, value in values.items():
        writer.add_key_value(name, value, GGUFValueType[name])
        writer.add_key_value(f"{name}.list", [value] * 2, GGUFValueType.ARRAY, GGUFValueType[name])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_array("raw", [b"ok", b"\xe2\x82"])
    writer.add_tensor("cube", np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4))
    writer.add_tensor("vector", np.arange(1, 4, dtype=np.float16))
    finish(writer)


def write_checkpoint() -> None:
    folder = FIXTURES / "checkpoint"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}) + "\n")
    tensors: dict[str, npt.NDArray[np.generic]] = {
        "cube": np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4),
        "vector": np.arange(1, 4, dtype=np.float16),
        "scalar": np.array(7, dtype=np.float32),
        "empty": np.zeros((0, 4), dtype=np.float32),
        "mask": np.tri(8, dtype=np.bool_),
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    write_blocks()
    write_codebooks()
    write_values()
    write_checkpoint()

#!/usr/bin/env python3
"""Races puna against llama.cpp on one 512-pixel tile of SmolVLM. Each figure is a median of turns.

vision_speed.py [--rounds N] PUNA MODEL

MODEL is a GGUF file from `puna convert`, with its projector beside it. puna is timed over a whole request for one
token, less the same request with the picture's embeddings at hand. llama.cpp is timed over its encoder alone.
Needs llama-cpp-python, compiled for this CPU with its mtmd library.
"""

import argparse
import base64
import ctypes
import random
import struct
import time
from functools import partial
from pathlib import Path

import llama_cpp
from family_speed import QUIET, THREADS, Peer, compare
from llama_cpp import mtmd_cpp as mtmd
from serve_speed import Server, serve

SIDE = 512


def ours(server: Server) -> float:
    pixels = random.randbytes(3 * SIDE * SIDE)
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, SIDE, SIDE, 1, 24)
    url = "data:image/bmp;base64," + base64.b64encode(header + pixels).decode()
    message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    times = []
    for _ in range(2):
        began = time.perf_counter()
        server.call("/v1/chat/completions", {"messages": [message], "max_tokens": 1, "cache_prompt": False})
        times.append(time.perf_counter() - began)
    return times[0] - times[1]


def theirs(peer: Peer, projector: Path, flash: int) -> float:
    params = mtmd.mtmd_context_params_default()
    params.use_gpu, params.n_threads, params.flash_attn_type, params.warmup = False, THREADS, flash, True
    context, chunks = mtmd.mtmd_init_from_file(bytes(projector), peer.model, params), mtmd.mtmd_input_chunks_init()
    pixels = (ctypes.c_uint8 * (3 * SIDE * SIDE)).from_buffer_copy(random.randbytes(3 * SIDE * SIDE))
    bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(mtmd.mtmd_bitmap_init(SIDE, SIDE, pixels))
    marker = mtmd.mtmd_default_marker()
    text = mtmd.mtmd_input_text(text=marker, text_len=len(marker), add_special=False, parse_special=True)
    if mtmd.mtmd_tokenize(context, chunks, ctypes.byref(text), bitmaps, 1):
        raise SystemExit("llama.cpp could not cut the picture")
    each = (mtmd.mtmd_input_chunks_get(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks)))
    tile = next(chunk for chunk in each if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_IMAGE)
    began = time.perf_counter()
    if mtmd.mtmd_encode_chunk(context, tile):
        raise SystemExit("llama.cpp could not encode the tile")
    seconds = time.perf_counter() - began
    mtmd.mtmd_free(context)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("puna")
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    llama_cpp.llama_log_set(QUIET, None)
    mtmd.mtmd_log_set(QUIET, None)
    llama_cpp.llama_backend_init()
    peer = partial(theirs, Peer(args.model), args.model.with_name(f"mmproj-{args.model.name}"))
    with serve(args.puna, str(args.model), "-t", str(THREADS), "--image-max-tokens", "64") as server:
        # The first picture loads the tower.
        ours(server)
        compare("tiles a minute", args.rounds, 60, partial(ours, server), peer)


if __name__ == "__main__":
    main()

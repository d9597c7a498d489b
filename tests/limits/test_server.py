"""The limits on requests. Each case has its own server, which must still do its work after the refusal."""

import base64
import json
import select
import socket
from contextlib import ExitStack, closing

import pytest
from capped import MIB, PATIENCE, answer, png, serve

COMPLETE, CHAT, EMBED, RERANK = "/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/rerank"
HELLO = {"role": "user", "content": "a"}

# A server's arguments, and a request that it can answer.
LLAMA = ["tiny-llama.gguf", "-n", 1, "--lora", "adapters/tiny-llama-lora.gguf"], (COMPLETE, {"prompt": "a"})
LONG = ["tiny-llama.gguf", "-n", 1, "-c", 4096], LLAMA[1]
UNPOOLED = ["tiny-llama.gguf", "--pooling", "none"], ("/embeddings", {"input": "a"})
BERT = ["bert.gguf"], (EMBED, {"input": "a"})
RERANKER = ["bert-reranker"], (RERANK, {"query": "a", "documents": ["a"]})
VISION = ["vision/qwen3-vl", "-n", 1], LLAMA[1]


def complete(**fields):
    return COMPLETE, {"prompt": "a"} | fields


def schema(value):
    return complete(json_schema=value)


def template(**fields):
    return "/apply-template", {"messages": [HELLO]} | fields


def tools(names):
    return template(tools=[{"type": "function", "function": {"name": name}} for name in names])


def pictures(*addresses):
    parts = [{"type": "image_url", "image_url": {"url": address}} for address in addresses]
    return CHAT, {"messages": [{"role": "user", "content": parts}]}


def picture(width, height):
    return "data:image/png;base64," + base64.b64encode(png(width, height)).decode()


def padded(value):
    return "/tokenize", b'{"content":"a","unused":' + value + b"}"


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else {"type": "null"}


def names(count):
    return [f"n{index}" for index in range(count)]


def optional(count):
    return {"type": "object", "properties": dict.fromkeys(names(count), {"type": "string"})}


def choices(prefix):
    return {"anyOf": [{"type": "object", "required": [prefix + name]} for name in names(50)]}


def ranked(query, count):
    return RERANK, {"query": query, "documents": ["a"] * count}


# The server, the most that it takes, a request of a given size, and the refusal's status and words.
EXACT = {
    "prompt": (LLAMA, 255, lambda n: complete(prompt=[5] * n), 400, "exceed_context_size_error"),
    "text to embed": (BERT, 256, lambda n: (EMBED, {"input": [5] * n}), 400, "exceed_context_size_error"),
    "stops": (LLAMA, 1024, lambda n: complete(stop=names(n)), 400, "over 1024 stop strings"),
    "stop bytes": (LLAMA, 32 << 10, lambda n: complete(stop="a" * n), 400, "32 KiB"),
    "breakers": (LLAMA, 64, lambda n: complete(dry_sequence_breakers=names(n)), 400, "at most 64"),
    "breaker bytes": (LLAMA, 40, lambda n: complete(dry_sequence_breakers=["a" * n]), 400, "40 bytes"),
    "sampler's number": (LLAMA, 10**6, lambda n: complete(dry_multiplier=n), 400, "a million"),
    "grammar bytes": (LLAMA, MIB, lambda n: complete(grammar='root ::= "a" #'.ljust(n)), 400, "1048576 bytes"),
    "grammar depth": (LLAMA, 100, lambda n: complete(grammar=f"root ::= {'(' * n}.{')' * n}"), 400, "100 deep"),
    "regex bytes": (LLAMA, 64 << 10, lambda n: complete(regex=f"[{'a' * (n - 2)}]"), 400, "65536 bytes"),
    "schema parts": (LLAMA, 10_000, lambda n: schema({"anyOf": [{"type": "null"}] * (n - 1)}), 400, "10000 parts"),
    "schema depth": (LLAMA, 50, lambda n: schema(nested(n, lambda one: {"items": one})), 400, "50 levels"),
    "multipleOf": (LLAMA, 4096, lambda n: schema({"type": "integer", "multipleOf": n}), 400, "at most 4096"),
    "multipleOf decimals": (LLAMA, 8, lambda n: schema({"multipleOf": float(f"1e-{n}")}), 400, "8 decimals"),
    "tool name": (LLAMA, 256, lambda n: tools(["a" * n]), 400, "256"),
    "body bytes": (LLAMA, 32 * MIB, lambda n: ("/tokenize", b'{"content":"a"}'.ljust(n)), 413, "32 MiB"),
    "body values": (LLAMA, 2_000_000, lambda n: padded(b"[" + b"0," * (n - 3) + b"0]"), 413, "2000000 values"),
    "body depth": (LLAMA, 127, lambda n: padded(b"[" * (n - 1) + b"]" * (n - 1)), 400, "recursion limit"),
    "headers": (LLAMA, 100, lambda n: ("/health", None, dict.fromkeys(names(n - 2), "a")), 431, ""),
    "address": (LLAMA, 65_534, lambda n: ("/health?".ljust(n, "a"),), 414, ""),
    "n": (LLAMA, 256, lambda n: complete(n=n), 400, "1 to 256"),
    "prompts": (LLAMA, 256, lambda n: complete(prompt=["a"] * n), 400, "over 256"),
    "prompts times n": (LLAMA, 128, lambda n: complete(prompt=["a", "b"], n=n), 400, "over 256"),
    "log-probabilities": (LLAMA, 128, lambda n: complete(n=16, logprobs=n), 400, "over 2048"),
    "messages": (LLAMA, 16_384, lambda n: template(messages=[HELLO] * n), 400, "16384 messages"),
    "tools": (LLAMA, 1024, lambda n: tools(names(n)), 400, "1024 tools"),
    "samplers": (LLAMA, 32, lambda n: complete(samplers=["top_k"] * n), 400, "32 entries"),
    "response fields": (LLAMA, 64, lambda n: ("/completion", {"prompt": "a", "response_fields": names(n)}), 400, "64"),
    "bias bytes": (LLAMA, 64 << 10, lambda n: complete(logit_bias={"a" * n: 1}), 400, "65536 bytes"),
    "bias entries": (LLAMA, 320 + 65_536, lambda n: complete(logit_bias=[[5, 0]] * n), 400, "more entries than"),
    "adapter scale": (LLAMA, 1000, lambda n: complete(lora=[{"id": 0, "scale": -n}]), 400, "-1000 to 1000"),
    "text to tokenize": (BERT, 4 * MIB, lambda n: ("/tokenize", {"content": " " * n}), 400, "4 MiB"),
    "inputs": (BERT, 2048, lambda n: (EMBED, {"input": ["a"] * n}), 400, "2048 items"),
    "documents": (RERANKER, 2048, lambda n: ranked("a", n), 400, "2048 items"),
    "picture's shape": (VISION, 200, lambda n: pictures(picture(n, 1)), 400, "too narrow"),
}

# Where a request at the limit is costly, or meets another limit, or the limit is on work.
PAST = {
    "prompt bytes": (LLAMA, lambda: complete(prompt="a" * (MIB + 64 * 257)), 400, "far more than a context of 256"),
    "grammar states": (LLAMA, lambda: complete(grammar='root ::= ("a"{1024}){1024}'), 400, "too large once"),
    "ambiguous grammar": (
        LONG,
        lambda: complete(grammar='root ::= root root | "a"', max_tokens=4000, ignore_eos=True),
        400,
        "less ambiguous",
    ),
    "pattern bytes": (LLAMA, lambda: schema({"pattern": f"[{'a' * 65_535}]"}), 400, "65536 bytes"),
    "required keys": (LLAMA, lambda: schema({"required": names(10_000)}), 400, "10000 parts"),
    "constants": (LLAMA, lambda: schema({"enum": names(100_001)}), 400, "100000 values"),
    "optional keys": (LLAMA, lambda: complete(json_schema=optional(600), max_tokens=16), 400, "optional keys"),
    "combined parts": (LLAMA, lambda: schema({"allOf": [choices("a"), choices("b"), choices("c")]}), 400, "too large"),
    "fields times prompts": (LLAMA, lambda: complete(prompt=["a"] * 256, grammar=" " * 4 * MIB), 400, "16 MiB"),
    "header bytes": (LLAMA, lambda: ("/health", None, {"a": "a" * MIB}), 431, ""),
    "bytes to embed": (BERT, lambda: (EMBED, {"input": "a" * (4 * MIB + 1)}), 400, "4 MiB"),
    "numbers": (UNPOOLED, lambda: ("/embeddings", {"input": [[5] * 256] * 1024 + [[5]]}), 400, "16777216 numbers"),
    "query times documents": (RERANKER, lambda: ranked("a" * ((16 << 10) + 1), 2048), 400, "32 MiB"),
    "pictures": (VISION, lambda: pictures(*[picture(1, 1)] * 257), 400, "256 images"),
    "pixels": (VISION, lambda: pictures(picture(8192, 8193)), 400, "67108864 in all"),
    "picture's side": (VISION, lambda: pictures(picture(65_536, 1)), 400, "65535 a side"),
}


def check(reply, status, words=""):
    assert reply[0] == status and words in reply[1], f"{reply[0]}: {reply[1][:300]}"


@pytest.mark.parametrize("limit", EXACT)
def test_one_more_than_the_most_is_refused(limit):
    (arguments, _), most, request, status, words = EXACT[limit]
    with serve(*arguments) as server:
        check(server.call(*request(most + 1)), status, words)
        check(server.call(*request(most)), 200)


@pytest.mark.parametrize("limit", PAST)
def test_too_much_is_refused(limit):
    (arguments, usual), request, status, words = PAST[limit]
    with serve(*arguments) as server:
        check(server.call(*request()), status, words)
        check(server.call(*usual), 200)


@pytest.mark.parametrize(
    "request_",
    [
        complete(prompt=["a"] * 256, grammar='root ::= ("a"{1000}){100}'),
        schema(nested(4, lambda one: {"propertyNames": {"enum": names(256)}, "additionalProperties": one})),
    ],
    ids=["a grammar for each prompt", "a schema for each name"],
)
def test_a_small_request_is_not_multiplied(request_):
    with serve(*LLAMA[0]) as server:
        check(server.call(*request_), 200)


def test_pictures_in_files_share_32_mib(tmp_path):
    (tmp_path / "half.png").write_bytes(png(32, 32).ljust(16 * MIB, b"\0"))
    (tmp_path / "more.png").write_bytes(png(32, 32).ljust(16 * MIB + 1, b"\0"))
    with serve(*VISION[0], "--media-path", tmp_path) as server:
        check(server.call(*pictures("file://half.png", "file://more.png")), 400, "32 MiB")
        check(server.call(*pictures("file://half.png", "file://half.png")), 200)


def test_a_slots_file_name_has_200_bytes(tmp_path):
    with serve(*LLAMA[0], "--slot-save-path", tmp_path) as server:
        check(server.call(*complete(id_slot=0)), 200)
        check(server.call("/slots/0?action=save", {"filename": "a" * 201}), 400, "200 bytes")
        check(server.call("/slots/0?action=save", {"filename": "a" * 200}), 200)


def test_the_last_1024_responses_are_stored():
    with serve(*LLAMA[0]) as server:
        ids = [json.loads(server.call("/v1/responses", {"input": "a"})[1])["id"] for _ in range(1025)]
        check(server.call(f"/v1/responses/{ids[0]}"), 404)
        check(server.call(f"/v1/responses/{ids[1]}"), 200)


def upload(server, stated, sent):
    connection = server.send("/tokenize", b"", {"Content-Length": stated})
    connection.send(b" " * sent)
    return connection


def first_answer(connections):
    ready = select.select([connection.sock for connection in connections], [], [], PATIENCE)[0]
    return answer(next(connection for connection in connections if connection.sock in ready))


def test_bodies_in_flight_share_512_mib():
    with serve(*LLAMA[0], memory=1280 * MIB) as server, ExitStack() as stack:
        sizes = [32 * MIB - 1] * 16 + [17]
        held = [stack.enter_context(closing(upload(server, 32 * MIB, size))) for size in sizes]
        check(first_answer(held), 429, "too many large requests")


def test_a_stalled_client_is_dropped():
    with serve(*LLAMA[0], "--timeout", 1) as server:
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as idle:
            check(answer(upload(server, 2, 1)), 408, "stopped arriving")
            assert idle.recv(1) == b""


@pytest.mark.parametrize(
    ("queue", "waiting", "words"),
    [
        (2, [complete()] * 3, "queue is full"),
        (512, [(EMBED, {"input": ["a"] * count}) for count in [2048] * 16 + [18]], "too many inputs"),
    ],
    ids=["requests", "inputs"],
)
def test_only_so_much_may_wait(queue, waiting, words):
    flags = ["--parallel", 1, "--max-queue", queue, "--context-shift", "--pooling", "mean"]
    with serve("tiny-llama.gguf", *flags) as server, ExitStack() as stack:
        endless = stack.enter_context(closing(server.send(*complete(max_tokens=-1, ignore_eos=True, stream=True))))
        stream = stack.enter_context(endless.getresponse())
        assert stream.readline().startswith(b"data:")
        check(first_answer([stack.enter_context(closing(server.send(*one))) for one in waiting]), 429, words)

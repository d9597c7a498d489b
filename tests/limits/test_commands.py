"""The limits on files, flags and downloads. Large files are sparse."""

import json
import shutil
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from capped import FIXTURES, MIB, run

LLAMA = "tiny-llama.gguf"
TEXT = "tiny-llama/tokenizer.json"
U8, STRING, ARRAY = 0, 8, 9


def sparse(path, *parts):
    """Writes bytes, and leaves a hole for each number."""
    with path.open("wb") as file:
        for part in parts:
            file.seek(part, 1) if isinstance(part, int) else file.write(part)
        file.truncate()
    return path


def string(text):
    return struct.pack("<Q", len(text)) + text


def gguf(folder, tensors, keys, *parts):
    # A file that ends in zeros is taken for an unfinished download.
    return sparse(folder / "m.gguf", struct.pack("<4sIQQ", b"GGUF", 3, tensors, keys), *parts, b"\1" * 64)


def array(key, kind, count):
    return string(key) + struct.pack("<IIQ", ARRAY, kind, count)


def tensor(shape, offset=0):
    return string(b"t") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, offset)


def edited(folder, model, name, keys, value):
    """A copy of a checkpoint with one value changed in one of its JSON files."""
    copy = shutil.copytree(FIXTURES / model, folder / "model")
    place = whole = json.loads((copy / name).read_text())
    *parents, last = keys.split(".")
    for key in parents:
        place = place[key]
    place[last] = value
    (copy / name).write_text(json.dumps(whole))
    return copy


def prompt(model, *flags):
    return ["run", model, "-p", "a", "-n", 1, *flags]


def header(tensors, keys, *parts):
    return lambda folder: ["inspect", gguf(folder, tensors, keys, *parts)]


def setting(model, keys, value, name="config.json"):
    flags = ["--image", "vision/pictures/tiny.png"] if model.startswith("vision") else []
    return lambda folder: prompt(edited(folder, model, name, keys, value), *flags)


def template(source):
    return lambda _: prompt(LLAMA, "--chat-template", source)


def vocabulary(folder):
    kind = string(b"tokenizer.ggml.model") + struct.pack("<I", STRING) + string(b"llama")
    count = (1 << 24) + 1
    return ["tokenize", gguf(folder, 0, 2, kind, array(b"tokenizer.ggml.tokens", STRING, count), 8 * count), "-p", "a"]


def safetensors(folder):
    return ["inspect", sparse(folder / "m.safetensors", struct.pack("<Q", 256 * MIB + 1), b'{"', 256 * MIB, b"}")]


def nesting(depth):
    wrap = "{% set ns.a = [ns.a] %}"
    return f"{{% set ns = namespace(a=0) %}}{{% for _ in range({depth}) %}}{wrap}{{% endfor %}}{{{{ ns.a }}}}"


SPLITTERS = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}] * 65}
ENDLESS = "{% for a in range(9999) %}{% for b in range(9999) %}{% set c = 'a' * 9999 %}{% endfor %}{% endfor %}"

# The arguments, given a folder for files, and the refusal's words.
PAST = {
    "header bytes": (header(0, 1, string(b"k"), struct.pack("<IQ", STRING, 256 * MIB), 256 * MIB), "of 268435456"),
    "safetensors header": (safetensors, "of 268435456"),
    "tensors": (header((1 << 21) + 1, 0), "limit of 2097152"),
    "keys": (header(0, (1 << 20) + 1), "limit of 1048576"),
    "list items": (header(0, 1, array(b"k", U8, (1 << 25) + 1)), "limit of 33554432"),
    "list depth": (header(0, 1, array(b"k", ARRAY, 1), struct.pack("<IQ", ARRAY, 1) * 7), "more than 8 deep"),
    "dimensions": (header(1, 0, tensor([1] * 5)), "allows 4"),
    "offset": (header(1, 0, tensor([1], (1 << 44) + 32)), "out of range"),
    "vocabulary": (vocabulary, "16777216"),
    "unused ids": (setting("tiny-llama", "model.vocab.far", 70_000, "tokenizer.json"), "far past the others"),
    "pre-tokenizers": (setting("tiny-llama", "pre_tokenizer", SPLITTERS, "tokenizer.json"), "64 pre-tokenizers"),
    "a count": (setting("tiny-llama", "intermediate_size", 1 << 32), "1 to 4294967295"),
    "heads": (setting("tiny-llama", "num_attention_heads", 16_385), "at most 16384"),
    "head width": (setting("tiny-llama", "head_dim", 16_385), "at most 16384"),
    "experts": (setting("vision/qwen3-vl-moe", "text_config.num_experts", 65_537), "at most 65536"),
    "tower's picture": (setting("vision/gemma3", "vision_config.image_size", 8193), "at most 8192"),
    "tower's patch": (setting("vision/gemma3", "vision_config.patch_size", 257), "at most 256"),
    "text file": (lambda folder: ["tokenize", LLAMA, "-f", sparse(folder / "a.txt", 256 * MIB + 1)], "256 MiB"),
    "JSON file": (lambda folder: prompt(LLAMA, "-jf", sparse(folder / "a.json", 256 * MIB + 1)), "256 MiB"),
    "picture file": (lambda folder: prompt("vision/gemma3", "--image", sparse(folder / "a", 600_000_001)), "600 MB"),
    "prompt": (lambda _: ["run", LLAMA, "-no-cnv", "-p", "~" * 257], "context of 256"),
    "template operators": (template("{{ 1" + " + 1" * 401 + " }}"), "400 operators"),
    "template branches": (template("{% if a %}" + "{% elif a %}" * 201 + "{% endif %}"), "200 `elif`"),
    "template values": (template(nesting(129)), "limit of work"),
    "template work": (template(ENDLESS), "limit of work"),
    "template text": (template("{{ 'a' * 400000000 }}"), "limit of work"),
    "template indent": (template("{{ [1] | tojson(indent=65) }}"), "0 to 64"),
    "template width": (template("{{ '%10001d' % 1 }}"), "limit of work"),
    "threads": (lambda _: prompt(LLAMA, "-t", 1025), "at most 1024"),
    "threads that write": (lambda folder: ["quantize", LLAMA, folder / "q.gguf", "Q8_0", "-t", 1025], "at most 1024"),
    "context": (lambda _: prompt(LLAMA, "-c", (1 << 32) - 1), "memory"),
    "calibration chunk": (lambda folder: ["imatrix", LLAMA, "-f", TEXT, "-o", folder / "i", "-c", 32_769], "32768"),
    "bench count": (lambda _: ["bench", LLAMA, "-p", (1 << 24) + 1], "0 to 16777216"),
    "bench range": (lambda _: ["bench", LLAMA, "-p", "1-1001"], "1000 values"),
    "bench repetitions": (lambda _: ["bench", LLAMA, "-r", 65_536], "65535"),
}


def check(outcome, words):
    status, errors = outcome
    assert status in (1, 2) and words in errors, f"{status}: {errors[-400:]}"


@pytest.mark.parametrize("limit", PAST)
def test_too_much_is_refused(limit, tmp_path):
    arguments, words = PAST[limit]
    check(run(arguments(tmp_path)), words)


def test_standard_input_has_256_mib(tmp_path):
    with sparse(tmp_path / "a.txt", 256 * MIB + 1).open() as text:
        # It has no size to ask for, so it is read up to the limit, into a buffer that doubles.
        check(run(["tokenize", LLAMA, "-f", "-"], stdin=text, memory=640 * MIB), "256 MiB")


class Hub(BaseHTTPRequestHandler):
    """The repository `a/redirects` redirects for ever, and any other has too long a listing."""

    def do_GET(self):
        redirects = "/redirects" in self.path
        body = b"" if redirects else b"{}".ljust(64 * MIB + 1)
        self.send_response(302 if redirects else 200)
        self.send_header("Location", self.path)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize(("repository", "words"), [("a/redirects", "10 redirects"), ("a/listing", "67108864")])
def test_a_hub_that_goes_on_too_long_is_refused(repository, words, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.02]).start()
        try:
            places = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HOME": str(tmp_path), "LLAMA_OFFLINE": "0"}
            check(run(["pull", repository], environment=places), words)
        finally:
            hub.shutdown()


def test_a_worker_may_be_silent_for_an_hour():
    with socket.create_server(("127.0.0.1", 0)) as worker:
        flags = ["--rpc", f"127.0.0.1:{worker.getsockname()[1]}", "--rpc-token", "a" * 32, "--rpc-timeout", 3601]
        check(run(prompt(LLAMA, *flags)), "3600 seconds")

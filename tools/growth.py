#!/usr/bin/env python3
"""Measures how a server's CPU time and peak memory grow from a usual job to one ten times its size. Needs Linux.

The models are tiny, so that the work around them shows. Each figure is the least of several fresh servers.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).parents[1]
WORDS = re.findall("[a-z]+", (ROOT / "crates/convert/src/calibrate/sample.txt").read_text())
LLAMA = ("tiny-llama.gguf", "-c", "16384")
COMPLETE = "/v1/completions"


def text(words: int, seed: int = 0) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def names(count: int) -> list[str]:
    return [f"{text(1, index)}_{index}" for index in range(count)]


def completion(**fields: object) -> Json:
    return {"prompt": "a", "max_tokens": 16, "temperature": 0} | fields


def tokens(count: int) -> list[int]:
    return random.Random(count).choices(range(5, 300), k=count)


def messages(count: int) -> list[Json]:
    return [{"role": ("user", "assistant")[index % 2], "content": text(50, index)} for index in range(count)]


def record(count: int, are_required: bool = True) -> Json:
    properties = {name: {"type": "string"} for name in names(count)}
    return {"type": "object", "properties": properties, "required": list(properties) if are_required else []}


def anchors(count: int) -> Json:
    definitions = {name: {"$anchor": name, "type": "string"} for name in names(count)}
    return record(count) | {"properties": {name: {"$ref": f"#{name}"} for name in definitions}, "$defs": definitions}


def tools(count: int) -> Json:
    offered = [{"type": "function", "function": {"name": name, "parameters": record(5)}} for name in names(count)]
    return {"messages": messages(1), "tools": offered, "tool_choice": "required", "max_tokens": 32, "temperature": 0}


def grammar(count: int) -> str:
    rules = [f'r{index} ::= "{name}" [0-9]+' for index, name in enumerate(names(count))]
    return "\n".join([f"root ::= ({' | '.join(f'r{index}' for index in range(count))})+", *rules])


@dataclass(frozen=True)
class Job:
    name: str
    usual: int
    path: str
    # Those that are sent at once, for a size.
    bodies: Callable[[int], list[Json]]
    model: tuple[str, ...] = LLAMA


def schema(name: str, usual: int, make: Callable[[int], Json]) -> Job:
    return Job(name, usual, COMPLETE, lambda n: [completion(json_schema=make(n))])


# It shows two tools. A prompt with all of them would hide their grammar behind attention.
TERSE = (
    "{{ (tools or [])[:2] | tojson }}{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}"
    "<tool_call>{{ '\\n' }}{{ call.function | tojson }}{{ '\\n' }}</tool_call>{% endfor %}{% endfor %}"
)
JOBS = [
    Job("words to tokenize", 20_000, "/tokenize", lambda n: [{"content": text(n)}]),
    Job("letters in one word", 20_000, "/tokenize", lambda n: [{"content": "the" * (n // 3)}]),
    Job("messages in a template", 100, "/apply-template", lambda n: [{"messages": messages(n)}]),
    Job("prompt tokens", 500, COMPLETE, lambda n: [completion(prompt=tokens(n), max_tokens=1)]),
    Job("generated tokens", 100, COMPLETE, lambda n: [completion(max_tokens=n, ignore_eos=True)]),
    Job("inputs to embed", 64, "/v1/embeddings", lambda n: [{"input": [text(10, i) for i in range(n)]}], ("bert",)),
    Job("prompts in a request", 16, COMPLETE, lambda n: [completion(prompt=[text(10, i) for i in range(n)])]),
    Job("requests at once", 16, COMPLETE, lambda n: [completion(prompt=text(10, i)) for i in range(n)]),
    schema("required keys", 50, record),
    schema("optional keys", 50, lambda n: record(n, are_required=False)),
    schema("values of an enum", 200, lambda n: {"enum": names(n)}),
    schema("choices of oneOf", 50, lambda n: {"oneOf": [{"const": name} for name in names(n)]}),
    schema("references by anchor", 50, anchors),
    Job("tools in a template", 20, "/apply-template", lambda n: [tools(n)]),
    Job("tools in a grammar", 20, "/v1/chat/completions", lambda n: [tools(n)], (*LLAMA, "--chat-template", TERSE)),
    Job("GBNF rules", 100, COMPLETE, lambda n: [completion(grammar=grammar(n))]),
]


@contextmanager
def serve(puna: Path, job: Job) -> Iterator[tuple[int, int]]:
    """Yields the server's process id and port."""
    command = [str(puna), "serve", *job.model, "--host", "127.0.0.1", "--port", "0", "-t", "1", "--device", "none"]
    with NamedTemporaryFile() as log, subprocess.Popen(command, cwd=ROOT / "fixtures", env={}, stderr=log) as process:
        try:
            while not (found := re.search(r"listening on http://\S+:(\d+)\s", said := Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(f"the server did not start:\n{said}")
                time.sleep(0.02)
            yield process.pid, int(found[1])
        finally:
            process.kill()


def ask(port: int, job: Job, size: int) -> None:
    with ExitStack() as stack:
        connections = []
        for body in job.bodies(size):
            connections.append(stack.enter_context(closing(HTTPConnection("127.0.0.1", port, timeout=600))))
            connections[-1].request("POST", job.path, json.dumps(body))
        for reply in (connection.getresponse() for connection in connections):
            content = reply.read()
            if reply.status != 200:
                raise SystemExit(f"{size} {job.name}: {content.decode()}")


def cpu_milliseconds(pid: int) -> float:
    # The clock that C's clock_getcpuclockid gives. It counts threads that have ended, and is finer than /proc's.
    return 1000 * time.clock_gettime(~pid << 3 | 2)


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def measure(puna: Path, job: Job, size: int) -> tuple[float, float]:
    """What the job adds to the CPU time and the peak memory of a server that has done a tiny one of its kind."""
    with serve(puna, job) as (pid, port):
        ask(port, job, 3)
        Path(f"/proc/{pid}/clear_refs").write_text("5")
        cpu, peak = cpu_milliseconds(pid), peak_megabytes(pid)
        ask(port, job, size)
        return cpu_milliseconds(pid) - cpu, peak_megabytes(pid) - peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("puna", type=Path, help="the binary")
    parser.add_argument("words", nargs="*", help="run only the jobs whose names have one of these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1, help="multiply the usual sizes")
    options = parser.parse_intermixed_args()

    print("| job | usual size | CPU, ms | ratio | memory, MB |\n| --- | --- | --- | --- | --- |")
    for job in JOBS:
        if options.words and not any(word in job.name for word in options.words):
            continue
        usual, figures = job.usual * options.scale, []
        for size in (usual, 10 * usual):
            rounds = [measure(options.puna.resolve(), job, size) for _ in range(options.rounds)]
            figures.append([min(column) for column in zip(*rounds, strict=True)])
        (cpu, peak), (more_cpu, more_peak) = figures
        # Less than this fits in what the allocator already holds.
        ratio = f" ({more_peak / peak:.1f})" if peak >= 0.2 else ""
        times = f"{cpu:.1f} → {more_cpu:.0f} | {more_cpu / cpu:.1f}"
        print(f"| {job.name} | {usual:,} | {times} | {peak:.1f} → {more_peak:.1f}{ratio} |", flush=True)


if __name__ == "__main__":
    main()

"""Runs the binary in PUNA_BINARY with a cap on its memory and its CPU time."""

import json
import os
import re
import resource
import struct
import subprocess
import time
import zlib
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures"
MIB = 1 << 20
# Of address space that can be written, which counts whole stacks. The schema compiler's alone has 128 MiB.
MEMORY = 512 * MIB
CPU_SECONDS = 60
PATIENCE = 300


def start(arguments, memory=MEMORY, environment=None, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    binary = os.environ.get("PUNA_BINARY") or pytest.fail("set PUNA_BINARY, or run .ci/limits BINARY", pytrace=False)
    # Each thread has a stack, so their number must not follow the machine's.
    usual = {"LLAMA_OFFLINE": "1", "LLAMA_ARG_DEVICE": "none", "LLAMA_ARG_THREADS": "1", "TOKIO_WORKER_THREADS": "2"}
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options
    command = [binary, *map(str, arguments)]
    return subprocess.Popen(command, env=usual | (environment or {}), cwd=FIXTURES, preexec_fn=cap, **options)


def run(arguments, **options):
    """The exit status, and what was written to standard error."""
    with start(arguments, **options) as process:
        try:
            errors = process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    return process.returncode, errors.decode()


class Server:
    def __init__(self, port):
        self.port = port

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def send(self, path, body=None, headers=None):
        """The connection on which the reply will come."""
        connection = self.connect()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def call(self, *request):
        return answer(self.send(*request))


def answer(connection):
    with closing(connection):
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


@contextmanager
def serve(model, *flags, memory=MEMORY):
    arguments = ["serve", model, "--host", "127.0.0.1", "--port", 0, *flags]
    with NamedTemporaryFile() as log, start(arguments, memory, stderr=log) as process:
        try:
            read, deadline = Path(log.name).read_text, time.monotonic() + PATIENCE
            while not (found := re.search(r"listening on http://\S+:(\d+)\s", read())):
                assert process.poll() is None and time.monotonic() < deadline, f"the server did not start:\n{read()}"
                time.sleep(0.02)
            try:
                yield (server := Server(int(found[1])))
                assert server.call("/health")[0] == 200
            finally:
                # Shown only if the test fails.
                print(read()[-1000:])
        finally:
            process.kill()


def png(width, height):
    """A black picture of one bit a pixel."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIB4x", width, height, 1))
    rows = chunk(b"IDAT", zlib.compress(bytes((1 + (width + 7) // 8) * height)))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")

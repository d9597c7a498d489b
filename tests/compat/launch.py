"""Starts `python -m llama_cpp.server`, and calls it."""

import json
import os
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"
LLAMA, QWEN, BERT = (str(FIXTURES / name) for name in ("tiny-llama.gguf", "qwen35.gguf", "bert.gguf"))
TEXT, CHAT, COPILOT = "/v1/completions", "/v1/chat/completions", "/v1/engines/copilot-codex/completions"
HELLO = [{"role": "user", "content": "Hello"}]


def start(flags, variables):
    """Any variable can be a setting, so few are passed on."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
    environment = kept | {"HF_HUB_OFFLINE": "1", "PORT": "0", "N_THREADS": "1"} | variables
    command = [sys.executable, "-m", "llama_cpp.server", *map(str, flags)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


class Client:
    def __init__(self, log):
        self.log, self.address = log, re.search(r"listening on (\S+)", log)[1]
        self.key, self.tls = None, None

    def __call__(self, path, body=None, status=200, **headers):
        headers |= {"Authorization": f"Bearer {self.key}"} if self.key else {}
        request = urllib.request.Request(self.address + path, body and json.dumps(body).encode(), headers)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        )
        try:
            reply = opener.open(request, timeout=120)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            content = json.load(reply)
            assert reply.status == status, content
        return content

    def text(self, **body):
        return self(TEXT, {"prompt": "a", "max_tokens": 8} | body)["choices"][0]["text"]

    def defaults(self, query=""):
        return self(f"/props{query}")["default_generation_settings"]


@contextmanager
def serve(*flags, **variables):
    with start(flags, variables) as server:
        log = ""
        while "listening on " not in log:
            assert (line := server.stderr.readline()), log
            log += line
        drain = threading.Thread(target=server.stderr.read)
        drain.start()
        try:
            yield Client(log)
        finally:
            server.terminate()
            drain.join()
    assert server.returncode == 0 or os.name == "nt"


def refusal(*flags, **variables):
    with start(flags, variables) as server:
        try:
            log = server.communicate(timeout=120)[1]
        finally:
            server.kill()
    assert server.returncode == 1 and log.startswith("error: ") and log.count("\n") == 1, log
    return log

"""The server's settings that name something on the Hugging Face hub, against a hub on loopback."""

import base64
import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from launch import CHAT, FIXTURES, HELLO, LLAMA, refusal, serve

REPO, COMMIT = "owner/repo", "c" * 40
FROM_REPO = ("--hf_model_repo_id", REPO, "--model")
BY_TOKENIZER = ("--model", LLAMA, "--chat_format", "hf-autotokenizer", "--hf_pretrained_model_name_or_path")
VISION = FIXTURES / "vision"


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        name = path.split("/", 5)[-1]
        if path.startswith(f"/{REPO}/resolve/") and name in files:
            self.reply(200, files[name])
        elif path in (f"/api/models/{REPO}/tree/{revision}" for revision in ("main", COMMIT)):
            tree = [{"type": "file", "path": x, "size": len(files[x]), "oid": blob_id(files[x])} for x in files]
            self.reply(200, json.dumps(tree).encode())
        elif path in (f"/api/models/{REPO}", f"/api/models/{REPO}/revision/main"):
            siblings = [{"rfilename": x, "size": len(files[x]), "blobId": blob_id(files[x])} for x in files]
            self.reply(200, json.dumps({"id": REPO, "sha": COMMIT, "siblings": siblings}).encode())
        else:
            self.reply(404, b"", "EntryNotFound" if f"/{REPO}/" in path else "RepoNotFound")

    do_HEAD = do_GET

    def reply(self, status, content, error=None):
        self.send_response(status)
        headers = {"Content-Length": len(content), "ETag": f'"{blob_id(content)}"', "X-Repo-Commit": COMMIT}
        for name, value in (headers | ({"X-Error-Code": error} if error else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    """Its `files` are the repository's, and its `variables` lead to it and to an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {"tiny-q8.gguf": Path(LLAMA).read_bytes(), "tiny-q4.gguf": b"not the one"}
        address = f"http://127.0.0.1:{server.server_port}"
        server.variables = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def expected():
    with serve("--model", LLAMA) as client:
        return client.text(seed=1)


@pytest.mark.parametrize("name", ["tiny-q8.gguf", "*q8.gguf"])
def test_a_model_comes_from_a_repository_and_then_from_the_cache(hub, expected, name):
    for is_offline in "01":
        with serve(*FROM_REPO, name, **hub.variables | {"HF_HUB_OFFLINE": is_offline}) as client:
            assert [model["id"] for model in client("/v1/models")["data"]] == [name]
            assert client.text(seed=1) == expected
        hub.files.clear()


def test_a_pattern_for_the_first_shard_brings_the_others(hub, expected, tmp_path):
    command = [sys.executable, "-m", "puna", "split", "--split-max-tensors", "12", LLAMA, tmp_path / "tiny"]
    subprocess.run(command, check=True, capture_output=True)
    hub.files = {f"bf16/{path.name}": path.read_bytes() for path in tmp_path.glob("*.gguf")}
    assert len(hub.files) > 1
    with serve(*FROM_REPO, "*-00001-of-*", **hub.variables) as client:
        assert client.text(seed=1) == expected


def test_a_folder_with_the_repositorys_name_is_not_taken_for_it(hub, expected, tmp_path, monkeypatch):
    (tmp_path / REPO).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with serve(*FROM_REPO, "tiny-q8.gguf", **hub.variables) as client:
        assert client.text(seed=1) == expected


@pytest.mark.parametrize("projector", ["eyes.gguf", "eye*"])
def test_a_projector_comes_from_the_same_repository(hub, projector):
    hub.files = {"model.gguf": (VISION / "gemma3.gguf").read_bytes()}
    hub.files["eyes.gguf"] = (VISION / "mmproj-gemma3.gguf").read_bytes()
    url = "data:image/png;base64," + base64.b64encode((VISION / "pictures/wide.png").read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is this?"}]
    with serve(*FROM_REPO, "model.gguf", "--chat_format", "mtmd", "--clip_model_path", projector, **hub.variables) as x:
        usage = x(CHAT, {"messages": [{"role": "user", "content": parts}], "max_tokens": 1})["usage"]
    assert usage["prompt_tokens"] == len(json.loads((VISION / "gemma3.answers.json").read_text())["cases"][0]["tokens"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([*FROM_REPO, "*.gguf"], "Multiple files found in owner/repo"),
        ([*FROM_REPO, "*.bin"], "No file found in owner/repo"),
        ([*FROM_REPO, "missing.gguf"], "missing.gguf"),
        (["--hf_model_repo_id", "owner/missing", "--model", "*.gguf"], "owner/missing"),
        (["--hf_model_repo_id", "ownerless", "--model", "tiny-q8.gguf"], "write owner/repo"),
        ([*BY_TOKENIZER, "owner/missing"], "owner/missing"),
        ([*BY_TOKENIZER, FIXTURES / "bert"], "has no chat template"),
        (BY_TOKENIZER[:-1], "needs hf_pretrained_model_name_or_path"),
    ],
)
def test_what_the_hub_lacks_is_named_in_one_line(hub, flags, words):
    assert words in refusal(*flags, **hub.variables)


def test_a_tokenizer_gives_the_template_its_tokens_and_a_stop(hub):
    template = "{{ bos_token }}{{ pad_token }}{{ unk_token }} {{ mood }}: {{ messages[0].content }}{{ eos_token }}"
    tokens = {"bos_token": "B", "eos_token": "E", "pad_token": "P", "unk_token": "U"}
    hub.files = {
        "tokenizer.json": (FIXTURES / "tiny-llama/tokenizer.json").read_bytes(),
        "tokenizer_config.json": json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"} | tokens).encode(),
        "chat_template.jinja": template.encode(),
    }
    for is_offline in "01":
        variables = hub.variables | {"HF_HUB_OFFLINE": is_offline}
        with serve(*BY_TOKENIZER, REPO, "--chat_template_kwargs", '{"mood": "calm"}', **variables) as client:
            assert client("/apply-template", {"messages": HELLO})["prompt"] == "BPU calm: HelloE"
            (choice,) = client(CHAT, {"messages": HELLO, "logit_bias": {"E": 1000}, "max_tokens": 3})["choices"]
            assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")
        hub.files.clear()

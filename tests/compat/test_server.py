import json
import ssl
import subprocess
from pathlib import Path

import pytest
import yaml
from launch import BERT, CHAT, COPILOT, FIXTURES, HELLO, LLAMA, QWEN, TEXT, refusal, serve


@pytest.fixture(scope="module")
def plain():
    with serve("--model", LLAMA) as client:
        yield client


def test_the_defaults_are_the_originals(plain):
    settings = plain.defaults()
    expected = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1.1}
    assert {name: settings["params"][name] for name in expected} == pytest.approx(expected)
    assert settings["n_ctx"] == 2048
    assert [model["id"] for model in plain("/v1/models")["data"]] == [LLAMA]


def test_only_a_completion_stops_at_16_tokens(plain):
    def count(path, **body):
        return plain(path, {"ignore_eos": True} | body)["usage"]["completion_tokens"]

    assert count(TEXT, prompt="a") == count(COPILOT, prompt="a", model="any") == 16
    for unlimited in (None, 0):
        assert count(TEXT, prompt=[5] * 2000, max_tokens=unlimited) > 16
    assert count(CHAT, messages=[{"role": "user", "content": "~" * 1900}]) > 16


def test_the_extras(plain):
    tokens = plain("/extras/tokenize", {"input": "grass"})["tokens"]
    assert plain("/extras/tokenize/count", {"input": "grass"}) == {"count": len(tokens)}
    assert plain("/extras/detokenize", {"tokens": tokens})["text"].endswith("grass")


def test_a_bias_is_on_a_text_or_on_an_id(plain):
    assert plain.text(logit_bias={"7": 1000}, logit_bias_type="tokens") == "7" * 8
    assert plain.text(logit_bias={"67": 1000}) == "a" * 8


def test_flags_override_variables_and_tuning_gets_one_notice():
    flags = "--n_ctx 300 --seed 3 --last_n_tokens_size 9 --flash_attn true --numa true --type_k 1"
    flags += " --use_mmap false --cache true --draft_model prompt-lookup-decoding --embedding true"
    override = ["--kv_overrides", "tokenizer.ggml.add_bos_token=bool:TRUE", "--lora_path"]
    adapter = FIXTURES / "adapters/tiny-llama-lora.gguf"
    with serve(*flags.split(), *override, adapter, MODEL=LLAMA, N_CTX="1024", model_alias="mine") as client:
        assert client.defaults()["n_ctx"] == 512 and client.defaults()["params"]["repeat_last_n"] == 9
        assert client("/props")["model_alias"] == "mine" and len(client("/lora-adapters")) == 1
        assert client.text() == client.text(seed=3)
        assert client.log.count("no effect") == 1 and "flash_attn, numa" in client.log


@pytest.mark.parametrize(
    ("name", "write", "encoding"), [("c.json", json.dumps, "utf-8-sig"), ("c.yaml", yaml.safe_dump, "utf-16")]
)
def test_a_config_file_lists_models(tmp_path, plain, name, write, encoding):
    odd = tmp_path / "é #1; [x].gguf"
    odd.write_bytes(Path(LLAMA).read_bytes())
    models = [
        {"model": QWEN, "model_alias": "gpt-4", "n_ctx": 512},
        {"model": str(odd)},
        {"model": LLAMA, "model_alias": "copilot-codex", "chat_format": "pygmalion"},
        {"model": BERT, "model_alias": "embed", "embedding": True, "n_ctx": 0},
    ]
    (tmp_path / name).write_text(write({"api_key": "secret", "models": models}), encoding=encoding)
    with serve("--config_file", tmp_path / name) as client:
        client("/v1/models", status=401)
        client.key = "secret"
        assert [model["id"] for model in client("/v1/models")["data"]] == ["gpt-4", str(odd), "copilot-codex", "embed"]
        assert client.text(model=str(odd), seed=1) == plain.text(seed=1) != client.text(model="gpt-4", seed=1)
        assert client(TEXT, {"model": "unknown", "prompt": "a"})["model"] == "gpt-4"
        assert client(COPILOT, {"model": "gpt-4", "prompt": "a"})["model"] == "copilot-codex"
        vector = client("/v1/embeddings", {"model": "embed", "input": "grass"})["data"][0]["embedding"]
        assert sum(x * x for x in vector) != pytest.approx(1, abs=0.01)
        assert [model["status"]["value"] for model in client("/v1/models")["data"]].count("loaded") == 1

        # The format's stop string, a line end, ends only chats.
        body = {"model": "copilot-codex", "logit_bias": {"\n": 1000}, "max_tokens": 3}
        assert client.text(**body) == "\n\n\n"
        assert client(CHAT, body | {"messages": HELLO})["choices"][0]["finish_reason"] == "stop"
        prompt = client("/apply-template", {"model": "copilot-codex", "messages": HELLO})["prompt"]
        assert prompt.endswith("<|user|>\nHello\n\n<|model|>\n")


def test_a_template_from_a_tokenizers_config(tmp_path):
    template = "{# note #}{{ bos_token }}{{ mood }};\n{{ messages[0].content }}"
    (tmp_path / "t.json").write_text(json.dumps({"chat_template": template, "bos_token": "B", "eos_token": "E"}))
    flags = ["--chat_format", "hf-tokenizer-config", "--hf_tokenizer_config_path", tmp_path / "t.json"]
    with serve("--model", LLAMA, *flags, "--chat_template_kwargs", '{"mood": "calm"}') as client:
        assert client("/apply-template", {"messages": HELLO})["prompt"] == "Bcalm;\nHello"


def test_a_root_path_is_optional_and_a_key_guards_both_forms():
    with serve("--model", LLAMA, "--root_path", "/llm", "--allow_host", "proxy.test", API_KEY="secret") as client:
        for path in ("/v1/models", "/llm/v1/models"):
            client.key = None
            client(path, status=401)
            client.key = "secret"
            client(path, Host="proxy.test")
        client("/v1/models", status=403, Origin="https://other.test")
        client("/slots/0?action=erase", {"model": "any"})
        assert client(TEXT, {"prompt": "a", "ignore_eos": True})["usage"]["completion_tokens"] == 16


def test_tls(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with serve("--model", LLAMA, "--ssl_keyfile", key, "--ssl_certfile", certificate) as client:
        client.tls = ssl.create_default_context(cafile=certificate)
        assert client.address.startswith("https://") and client("/health") == {"status": "ok"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model", ""], "no model is named"),
        (["--model", "missing.gguf"], "missing.gguf"),
        (["--n_ctx", "-1"], "n_ctx in the flags is invalid; give a whole number of at least 0"),
        (["--use_mmap", "perhaps"], "true or false"),
        (["--type_k", "3"], "one of 1, 8, 2"),
        (["--yarn_beta_fast", "8"], "remove yarn_beta_fast"),
        (["--rpc_servers", "elsewhere"], "HOST:PORT"),
        (["--chat_format", "nonesuch"], "not a chat format"),
        (["--chat_format", "llava-1-5"], "needs clip_model_path"),
        (["--hf_pretrained_model_name_or_path", "owner/repo"], "model's own files"),
        (["--api_key", ""], "API key is empty"),
        (["--api_key", "a,b"], "comma"),
        (["--ssl_keyfile", "key.pem"], "give ssl_certfile"),
        (["--config_file", "missing.json"], "cannot read missing.json"),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused(flags, words):
    assert words in refusal("--model", LLAMA, *flags)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("api_key: 'secret", "cannot parse"),
        ("[]", "holds no object"),
        ("port: 1", "lists no models"),
        ("{apikey: secret, models: [{model: a}]}", "'apikey'"),
        ("models: [{model: a, api_key: secret}]", "'api_key' in model 1"),
        ("models: [{model: a}, {model: a}]", "model_alias of its own"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(tmp_path, text, words):
    (tmp_path / "c.yml").write_text(text)
    message = refusal(CONFIG_FILE=str(tmp_path / "c.yml"))
    assert words in message and "secret" not in message

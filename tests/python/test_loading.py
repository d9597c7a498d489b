"""The keywords of `Llama`, what it says of a model, and the command."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import puna
import pytest
from common import COUNT, COUNTED, FIXTURES, GREEDY, LOGITS, TINY, TOKENS, TOLERANCE, count, load, reference, text
from puna import Llama, LlamaHFTokenizer, LlamaPromptLookupDecoding, LlamaTokenizer


def last_logits(llama):
    llama.eval(TOKENS)
    return llama.scores[len(TOKENS) - 1]


@pytest.mark.parametrize("path", [TINY, str(TINY), FIXTURES / "tiny-llama"])
def test_files_and_folders_are_described_and_run(path):
    llama, config = load(path), reference("tiny-llama/config")
    assert llama.model_path == str(path)
    assert (llama.n_embd(), llama.n_vocab()) == (config["hidden_size"], config["vocab_size"])
    assert (llama.n_ctx(), llama.n_ctx_train()) == (512, config["max_position_embeddings"])
    assert (llama.token_bos(), llama.token_eos()) == (config["bos_token_id"], config["eos_token_id"])
    assert llama.metadata["llama.block_count"] == str(config["num_hidden_layers"])
    assert llama.metadata["tokenizer.chat_template"] == reference("tiny-llama/tokenizer_config")["chat_template"]
    np.testing.assert_allclose(last_logits(llama), LOGITS[69], atol=TOLERANCE)


def test_a_model_comes_from_the_hub():
    with Llama.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", n_threads=1) as llama:
        assert text(llama(COUNT, **GREEDY)) == COUNTED


def test_a_pattern_picks_one_file(monkeypatch):
    fetched = []
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda _: ["a-q4.gguf", "a-q8.gguf", "notes.txt"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, **where: fetched.append(name) or str(TINY))
    assert Llama.from_pretrained("owner/repo", "*q8.gguf", additional_files=["*.txt"], n_ctx=256).n_ctx() == 256
    assert fetched == ["a-q8.gguf", "notes.txt"]
    for pattern, message in [("*.gguf", "Multiple files.*a-q4"), ("*.bin", "No file")]:
        with pytest.raises(ValueError, match=message):
            Llama.from_pretrained("owner/repo", pattern)


def test_keywords_that_change_nothing_are_accepted_in_silence():
    tuning = dict(n_parts=-1, f16_kv=True, device=None, n_batch=8, flash_attn=True, numa=True, use_mmap=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        llama = load(rope_freq_base=10000.0, rope_freq_scale=1.0, seed=-1, **tuning)
    np.testing.assert_array_equal(last_logits(llama), last_logits(load()))


def test_langchains_rope_base_is_warned_of(smol_path):
    with pytest.warns(RuntimeWarning, match="own 100000") as caught:
        Llama(smol_path, rope_freq_base=10000, vocab_only=True)
    assert caught[0].filename == __file__


def test_keywords_with_no_effect_warn():
    with pytest.warns(RuntimeWarning, match="lora_base"):
        load(lora_base=1)
    with pytest.warns(RuntimeWarning, match="runs on the CPU"):
        load(n_gpu_layers=-1, devices=[])


def test_a_device_or_a_worker_that_is_named_must_exist():
    with pytest.raises(ValueError, match="no device"):
        load(devices="gpu99")
    with pytest.raises(ValueError, match="HOST:PORT"):
        load(rpc_servers="nowhere")


@pytest.mark.parametrize(
    "options",
    [
        {"rope_freq_base": 500},
        {"rope_freq_scale": 0.5},
        {"rope_scaling_type": 2, "rope_freq_scale": 0.25, "yarn_orig_ctx": 64},
        {"kv_overrides": {"llama.rope.freq_base": 500.0}},
    ],
)
def test_keywords_that_change_results_are_obeyed(options):
    assert np.abs(last_logits(load(**options)) - last_logits(load())).max() > 0.01


def test_other_keywords_reckon_with_an_override():
    pooled = load(embedding=True, kv_overrides={"llama.pooling_type": 1})
    assert pooled.embed("the llama") == load(embedding=True, pooling_type=1).embed("the llama")
    with pytest.warns(RuntimeWarning, match="own 500"):
        llama = load(rope_freq_base=10000, kv_overrides={"llama.rope.freq_base": 500.0})
    np.testing.assert_allclose(last_logits(llama), LOGITS[69], atol=TOLERANCE)


@pytest.mark.parametrize(("scale", "expected"), [(1, "adapters/tiny-llama-lora"), (0, "tiny-llama")])
def test_an_adapter_is_applied(scale, expected):
    llama = load(lora_path=FIXTURES / "adapters/tiny-llama-lora.gguf", lora_scale=scale)
    np.testing.assert_allclose(last_logits(llama), reference(f"{expected}.logits")["logits"]["69"], atol=TOLERANCE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": FIXTURES / "missing.gguf"}, "missing.gguf"),
        ({"path": "models/missing.gguf"}, "missing.gguf"),
        ({"path": FIXTURES / "bert.hidden.json"}, "bert.hidden.json"),
        ({"type_k": 3}, "type_k"),
        ({"type_k": 8}, "quantized cache needs heads"),
        ({"type_v": 2}, "quantized cache needs heads"),
        ({"draft_model": FIXTURES / "bert.gguf"}, "draft model"),
        ({"attention_type": 1}, "attention_type"),
        ({"yarn_beta_fast": 8}, "yarn_beta_fast"),
        ({"pooling_type": 9}, "pooling_type"),
        ({"pooling_type": 4}, "reranker"),
        ({"rope_scaling_type": 9}, "rope_scaling_type"),
        ({"n_parallel": 0}, "parallel"),
        ({"kv_overrides": {"llama.rope.freq": 1.0}}, "llama.rope.freq"),
        ({"lora_path": FIXTURES / "missing.gguf"}, "missing.gguf"),
    ],
)
def test_bad_keywords_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        load(**options)


def test_a_number_of_the_wrong_type_or_size_is_refused():
    with pytest.raises(TypeError, match="n_ctx is a str"):
        load(n_ctx="512")
    with pytest.raises(MemoryError, match="lower the context"):
        load(n_ctx=10**12)


@pytest.mark.parametrize("draft", [TINY, LlamaPromptLookupDecoding(num_pred_tokens=3)])
def test_guessing_changes_no_reply(draft):
    plain, guessing = load(prompt_lookup=False), load(draft_model=draft)
    ask = {"prompt": TOKENS[:20] * 3, "temperature": 0, "max_tokens": 200, "ignore_eos": True}
    assert text(guessing(**ask)) == text(plain(**ask))
    assert count(plain, "drafted") == 0


def test_lookup_finds_what_followed_before():
    lookup = LlamaPromptLookupDecoding(max_ngram_size=2, num_pred_tokens=2)
    assert lookup(np.array([3, 9, 1, 3, 4, 5, 6, 1, 3])).tolist() == [4, 5]
    assert lookup(np.array([1, 2, 3])).tolist() == []


def test_a_vocabulary_alone_tokenizes():
    expected = reference("bert.hidden")
    llama = load(FIXTURES / "bert.gguf", vocab_only=True)
    assert [llama.tokenize(x.encode()) for x in expected["texts"]] == expected["text_tokens"]
    assert llama.tokenize(b"Hello world.", add_bos=False) == expected["text_tokens"][0][1:-1]
    assert LlamaTokenizer.from_ggml_file(str(FIXTURES / "bert.gguf")).encode("Hello world.") == [2, 69, 77, 5, 3]
    with pytest.raises(RuntimeError, match="vocab_only"):
        llama("text")


@pytest.mark.parametrize("token", [-1, 320])
def test_an_unknown_token_is_refused(tiny, token):
    for call in (tiny.detokenize, tiny.eval, tiny):
        with pytest.raises(ValueError, match="319"):
            call([token])


def test_another_tokenizer_reads_the_prompts():
    class Digits:
        def encode(self, text, **_):
            return [int(word) for word in text.split()]

        def decode(self, tokens, **_):
            return " ".join(map(str, tokens))

    llama = load(tokenizer=LlamaHFTokenizer(Digits()))
    assert text(llama("270 242", **GREEDY)) == text(load()(TOKENS[:2], **GREEDY))
    assert llama.detokenize([7], prev_tokens=[5, 6]) == b" 7"


@pytest.mark.parametrize("command", [[sys.executable, "-m", "puna"], [Path(sys.executable).with_name("puna")]])
def test_the_command_runs(command):
    def run(*words):
        return subprocess.run([*command, *words], capture_output=True, text=True, stdin=subprocess.DEVNULL)

    assert run("--version").stdout == f"puna {puna.__version__}\n"
    assert "Usage: puna " in run("--help").stdout
    assert json.loads(run("tokenize", FIXTURES / "bert", "--ids", "-p", "Hello world.").stdout) == [2, 69, 77, 5, 3]
    failed = run("inspect", FIXTURES / "missing.gguf")
    assert failed.returncode == 1 and "missing.gguf" in failed.stderr and "Traceback" not in failed.stderr

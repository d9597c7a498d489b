"""lm-evaluation-harness, which scores choices by the log-probabilities of echoed prompts."""

import json
from pathlib import Path
from urllib.request import Request, urlopen

from common import KEY, NAME

QUESTIONS = Path(__file__).with_name("obvious.jsonl")


def fetch(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Authorization": f"Bearer {KEY}"})
    with urlopen(request, timeout=120) as reply:
        return json.load(reply)


def save_tokenizer(server, folder):
    """The harness tokenizes for itself, and a GGUF file has no tokenizer that it can read without torch.

    This one takes the longest pieces of the server's vocabulary, which for common words is what the model's own does.
    """
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers

    size = fetch(f"{server}/v1/models/{NAME}")["meta"]["n_vocab"]
    tokens = fetch(f"{server}/tokenize", {"content": list(range(size)), "with_pieces": True})["tokens"]
    vocabulary = {str(token["piece"]): token["id"] for token in tokens}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="<|endoftext|>", continuing_subword_prefix=""))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\w+"), "isolated")
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def test_multiple_choice(server, tmp_path, monkeypatch):
    # Hugging Face's packages read these when they are imported.
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    save_tokenizer(server, tmp_path / "tokenizer")
    task = {
        "task": "obvious",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(QUESTIONS)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    results = simple_evaluate(
        model="local-completions",
        model_args={
            "model": NAME,
            "base_url": f"{server}/v1/completions",
            "header": {"Authorization": f"Bearer {KEY}"},
            "tokenizer_backend": "huggingface",
            "tokenizer": str(tmp_path / "tokenizer"),
            "max_retries": 1,
        },
        tasks=[task],
        task_manager=TaskManager(include_defaults=False),
        batch_size=4,
        bootstrap_iters=0,
        torch_random_seed=None,
    )
    samples = results["samples"]["obvious"]
    assert len(samples) == len(QUESTIONS.read_text().splitlines())
    assert [sample["doc"]["text"] for sample in samples if sample["acc"] != 1] == []
    # Oxygen is the likeliest of all tokens, and the harness can tell so only from the top log-probabilities.
    assert [is_greedy for _, is_greedy in samples[4]["filtered_resps"]] == [True, False, False]

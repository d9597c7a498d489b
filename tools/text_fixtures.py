"""Writes crates/text/tests/data: four small vocabularies, and the ids that `tokenizers` and llama.cpp give with them.

Needs tokenizers 0.22, gguf, sentencepiece and protobuf, and llama.cpp b9222.
Run it as `python tools/text_fixtures.py PATH/TO/llama-tokenize`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
from text_vocabularies import (
    SIGN,
    Json,
    byte_level,
    byte_level_file,
    in_turn,
    metaspace,
    normalizers,
    regex_split,
    replace,
    sample_text,
    sentencepiece_file,
    surround,
    unigram_file,
    wordpiece_file,
    write_gguf,
)

DATA = Path(__file__).resolve().parent.parent / "crates/text/tests/data"
MARKUP = "<s>the <|im_start|> a puna\n<|im_end|> \n x<think>a <think> ☃☃ </s><|im_"
# llama.cpp's SentencePiece would merge its way to <s>, which puna's never does.
PLAIN_MARKUP = MARKUP.removeprefix("<s>")
PAIR = ["the LLAMA", "a <s> x"]
GGUF_MODELS = {"byte-level": "gpt2", "sentencepiece": "llama", "wordpiece": "bert", "unigram": "t5"}

# All but tekken, where puna follows Mistral, and the two that are not byte-level.
PRE_TOKENIZERS = """
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder
    deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3
    gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es
    jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe llama-bpe
    llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt olmo phi-2 pixtral poro-chat
    qwen2 qwen35 refact roberta-bpe seed-coder smaug-bpe smollm solar-open stablelm2 starcoder superbpe tiny_aya
    trillion viking youtu
"""
WHITESPACE = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + WHITESPACE
UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*"
TEKKEN = rf"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*|\p{{N}}" + SIGNS + WHITESPACE
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = rf"{UPPER}*{LOWER}+{CONTRACTION}|{UPPER}+{LOWER}*{CONTRACTION}|\p{{N}}{{1,3}}" + SIGNS + WHITESPACE
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*" + WHITESPACE,
]


def pipelines() -> dict[str, dict[str, Json]]:
    """For each vocabulary, named changes to its tokenizer.json. A key with slashes is a path into the file."""
    digits, whole = {"type": "Digits", "individual_digits": True}, byte_level(regex=False)
    punctuation = {"type": "Punctuation", "behavior": "Contiguous"}
    runs = {**digits, "individual_digits": False}
    roberta = {
        "type": "RobertaProcessing",
        "sep": ["</s>", 2],
        "cls": ["<s>", 1],
        "trim_offsets": True,
        "add_prefix_space": False,
    }
    trim = {"type": "Strip", "strip_left": True, "strip_right": True}
    folding = [{"type": name} for name in ("Nmt", "NFKD", "StripAccents", "Lowercase")]
    return {
        "byte-level": {
            "gpt2": {},
            "prefix-space": {"pre_tokenizer": byte_level(prefix=True), "post_processor": surround("<s>", "A", "</s>")},
            "smollm": {"pre_tokenizer": in_turn(digits, byte_level())},
            "llama3": {"pre_tokenizer": in_turn(regex_split(LLAMA3), whole), "model/ignore_merges": True},
            "tekken": {"pre_tokenizer": in_turn(regex_split(TEKKEN), whole), "model/ignore_merges": True},
            "nfc": {"normalizer": {"type": "NFC"}, "added_tokens/5/normalized": True},
            "removed": {"pre_tokenizer": in_turn(regex_split(r" ?\p{L}+|\p{N}", "Removed", invert=True), whole)},
            "o200k": {"pre_tokenizer": in_turn(regex_split(O200K), whole), "model/ignore_merges": True},
            "deepseek-v3": {
                "normalizer": normalizers(),
                "pre_tokenizer": in_turn(*map(regex_split, DEEPSEEK_V3), whole),
            },
            "falcon": {"pre_tokenizer": in_turn(punctuation, byte_level(), runs, regex_split("[0-9][0-9][0-9]"))},
            "one-word": {"pre_tokenizer": whole},
            "roberta": {"post_processor": roberta},
            "previous": {"pre_tokenizer": in_turn(regex_split(r"\s", "MergedWithPrevious"), byte_level(prefix=True))},
            "next": {"pre_tokenizer": in_turn(regex_split(r"[\s\d]", "MergedWithNext"), whole)},
            "nfkc": {"normalizer": normalizers({"type": "NFKC"}, replace({"String": "'s"}, "is"), trim)},
            "strips": {
                "added_tokens/3/lstrip": True,
                "added_tokens/4/rstrip": True,
                "added_tokens/5/single_word": True,
            },
        },
        "sentencepiece": {
            "llama2": {},
            "normalized": {"added_tokens/5/normalized": True},
            "first": {"normalizer": None, "pre_tokenizer": metaspace("first", split=False)},
            "always": {"normalizer": None, "pre_tokenizer": metaspace("always", split=True)},
            "fused-unknown": {"model/byte_fallback": False},
            "unknown": {"model/byte_fallback": False, "model/fuse_unk": False},
            "gemma": {
                "normalizer": replace({"String": " "}, SIGN),
                "pre_tokenizer": {**regex_split("", "MergedWithPrevious"), "pattern": {"String": " "}},
                "decoder/decoders/3": {"type": "Fuse"},
            },
        },
        "wordpiece": {
            "uncased": {},
            "cased": {"normalizer/lowercase": False, "post_processor": surround("<s>", "A", "</s>")},
            "accents": {"normalizer/strip_accents": False, "normalizer/handle_chinese_chars": False},
            "short-words": {"model/max_input_chars_per_word": 4, "decoder/cleanup": False},
            "folded": {"normalizer": normalizers(*folding), "pre_tokenizer": {"type": "Whitespace"}},
        },
        "unigram": {
            "t5": {},
            "xlm-roberta": {"pre_tokenizer": in_turn({"type": "WhitespaceSplit"}, metaspace("always", split=True))},
            "unsplit": {"pre_tokenizer/split": False},
            "byte-fallback": {"model/byte_fallback": True, "decoder": None},
        },
    }


def pipeline_case(file: Json, changes: Json, texts: list[str]) -> Json:
    file = json.loads(json.dumps(file))
    for path, value in changes.items():
        *parents, last = path.split("/")
        place: Any = file
        for key in parents:
            place = place[int(key) if key.isdigit() else key]
        place[int(last) if last.isdigit() else last] = value
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(file))
    parsed = [tokenizer.encode(text).ids for text in texts]
    pair = tokenizer.encode(*PAIR)
    case = {"changes": changes, "parsed": parsed, "pair": [pair.ids, pair.type_ids]}
    if file["decoder"] and file["model"]["type"] != "BPE":
        case["decoded"] = tokenizer.decode(parsed[1])
    # The Unigram of `tokenizers` builds control tokens out of text, which puna's does not.
    if file["model"]["type"] != "Unigram":
        tokenizer.encode_special_tokens = True
        case["plain"] = tokenizer.encode(texts[0], add_special_tokens=False).ids
    return case


def gguf_variants() -> dict[str, list[Json]]:
    """For each vocabulary, changes to the keys of its GGUF file."""
    return {
        "byte-level": [{"pre": name} for name in PRE_TOKENIZERS.split()],
        "sentencepiece": [
            {},
            {"add_space_prefix": False},
            {"model": "gemma4", "add_bos_token": False},
            {"model": "gpt2", "pre": "gemma4"},
            {"model": "gpt2", "pre": "sarvam-moe"},
        ],
        "wordpiece": [{}],
        # llama-tokenize adds no token at all, not even EOS, unless the file asks for BOS.
        "unigram": [
            {"add_eos_token": False},
            {"add_bos_token": True, "add_space_prefix": True},
            {"add_bos_token": True, "remove_extra_whitespaces": True},
        ],
    }


def llama_cpp_ids(program: str, model: Path, text: str, *flags: str) -> Any:
    command = [program, "-m", str(model), "--stdin", "--ids", "--no-escape", "--log-disable", *flags]
    return json.loads(subprocess.run(command, check=True, capture_output=True, input=text.encode()).stdout)


def llama_cpp_cases(program: str, name: str, file: Json, text: str) -> list[Json]:
    """The variants of a vocabulary, grouped by their ids."""
    groups: dict[str, Json] = {}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "vocabulary.gguf")
        for changes in gguf_variants()[name]:
            keys = dict(changes)
            write_gguf(model, file, keys.pop("model", GGUF_MODELS[name]), keys)
            ids = {
                "parsed": llama_cpp_ids(program, model, text),
                "plain": llama_cpp_ids(program, model, PLAIN_MARKUP, "--no-parse-special", "--no-bos"),
            }
            groups.setdefault(str(ids), {"variants": [], **ids})["variants"].append(changes)
    return list(groups.values())


def save(name: str, value: Any) -> None:
    (DATA / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def main(program: str) -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    files = {
        "byte-level": byte_level_file(),
        "sentencepiece": sentencepiece_file(),
        "wordpiece": wordpiece_file(),
        "unigram": unigram_file(),
    }
    for name, file in files.items():
        save(f"{name}.json", file)
        write_gguf(DATA / f"{name}.gguf", file, GGUF_MODELS[name], {"pre": "gpt-2"} if name == "byte-level" else {})

    texts = [MARKUP, sample_text(), "", " ", "the", " the", "  a  ", "a\n", "<think>", "\0\x7f"]
    cases = {
        base: {name: pipeline_case(files[base], changes, texts) for name, changes in variants.items()}
        for base, variants in pipelines().items()
    }
    save("tokenizers.json", {"texts": texts, "pair": PAIR, "cases": cases})

    text = MARKUP + sample_text() + "a" + "\n" * 9 + "\u3000" * 3 + "x" + " " * 9
    groups = {name: llama_cpp_cases(program, name, file, text) for name, file in files.items()}
    save("llama-cpp.json", {"text": text, "markup": PLAIN_MARKUP, "cases": groups})


if __name__ == "__main__":
    main(sys.argv[1])

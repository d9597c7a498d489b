"""Writes crates/text/tests/data: two small vocabularies, and the ids that `tokenizers` and llama.cpp give with them.

Needs tokenizers 0.22 and gguf. Run it as `python tools/text_fixtures.py PATH/TO/llama-tokenize`.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import tokenizers

Json = dict[str, Any]

DATA = Path(__file__).resolve().parent.parent / "crates/text/tests/data"
SIGN = "\u2581"
CONTROLS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
USER_DEFINED = "<think>"

# One or more of each class that a split pattern tells apart.
ATOMS = [
    *[" ", " ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000"],
    *["the", "The", "LLAMA", "a", "x", "'s", "'LL", "'t", "é", "e\u0301", "Жук", "東京", "한", "कि"],
    *["1", "23", "4567", "½", "٣", ".", ",", "!?", "/", "(", "_", "$", "+=", "`", "|", "。", "…", "🦙"],
]

PRE_TOKENIZERS = """
    default gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum llama-bpe llama3 llama-v3
    falcon3 falcon-h1 pixtral midm-2.0 lfm2 dbrx smaug-bpe glm4 chatglm-bpe smollm starcoder refact command-r codeshell
    exaone minerva-7b qwen2 deepseek-r1-qwen stablelm2 megrez kormo hunyuan solar-open falcon deepseek-llm
    deepseek-coder poro-chat bloom gpt3-finnish viking
"""
WHITESPACE = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + WHITESPACE
UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = rf"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*" + WHITESPACE


def sample_text() -> str:
    draw = random.Random(1)
    return "".join(draw.choices(ATOMS, k=700))


def added(token_id: int, content: str, **flags: bool) -> Json:
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": token_id, "content": content, **off, **flags}


def byte_level(*, regex: bool = True, prefix: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": False, "use_regex": regex}


def metaspace(scheme: str, *, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": SIGN, "prepend_scheme": scheme, "split": split}


def regex_split(pattern: str, behavior: str = "Isolated", *, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def in_turn(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(steps)}


def surround(*names: str) -> Json:
    items = [{"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}} for name in names]
    specials = {name: {"id": name, "ids": [CONTROLS.index(name)], "tokens": [name]} for name in names if name != "A"}
    return {"type": "TemplateProcessing", "single": items, "pair": items, "special_tokens": specials}


def train(pre_tokenizer: Any, alphabet: list[str], reserved: list[str]) -> Json:
    """Trains on the text under test, so that a misplaced cut between words changes the ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    specials = [*CONTROLS, USER_DEFINED, *reserved]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=800, special_tokens=specials, initial_alphabet=alphabet, max_token_length=10, show_progress=False
    )
    tokenizer.train_from_iterator([sample_text()], trainer)
    file: Json = json.loads(tokenizer.to_str())
    file["added_tokens"] = [added(i, text, special=text in CONTROLS) for i, text in enumerate(specials[:6])]
    return file


def byte_level_file() -> Json:
    stage = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    file = train(stage, stage.alphabet(), [])
    # No merge leads to this token, so only `ignore_merges` finds it.
    file["model"]["vocab"]["Ġpuna"] = len(file["model"]["vocab"])
    return {**file, "pre_tokenizer": byte_level(), "decoder": byte_level()}


def sentencepiece_file() -> Json:
    file = train(tokenizers.pre_tokenizers.Metaspace(), [], [f"<0x{byte:02X}>" for byte in range(256)])
    file["model"].update(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    signs = [{"type": "Prepend", "prepend": SIGN}, {"type": "Replace", "pattern": {"String": " "}, "content": SIGN}]
    decoders = [
        {"type": "Replace", "pattern": {"String": SIGN}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return {
        **file,
        "normalizer": {"type": "Sequence", "normalizers": signs},
        "pre_tokenizer": None,
        "post_processor": surround("<s>", "A"),
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def pipelines() -> dict[str, dict[str, Json]]:
    """For each vocabulary, named changes to its tokenizer.json. A key with slashes is a path into the file."""
    digits, whole = {"type": "Digits", "individual_digits": True}, byte_level(regex=False)
    return {
        "byte-level": {
            "gpt2": {},
            "prefix-space": {"pre_tokenizer": byte_level(prefix=True), "post_processor": surround("<s>", "A", "</s>")},
            "smollm": {"pre_tokenizer": in_turn(digits, byte_level())},
            "llama3": {"pre_tokenizer": in_turn(regex_split(LLAMA3), whole), "model/ignore_merges": True},
            "tekken": {"pre_tokenizer": in_turn(regex_split(TEKKEN), whole), "model/ignore_merges": True},
            "nfc": {"normalizer": {"type": "NFC"}, "added_tokens/5/normalized": True},
            "removed": {"pre_tokenizer": in_turn(regex_split(r" ?\p{L}+|\p{N}", "Removed", invert=True), whole)},
            "punctuation": {"pre_tokenizer": in_turn({"type": "Punctuation", "behavior": "Contiguous"}, whole)},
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
        },
    }


def pipeline_case(file: Json, changes: Json, texts: list[str]) -> Json:
    file = json.loads(json.dumps(file))
    for path, value in changes.items():
        *parents, last = path.split("/")
        place: Any = file
        for key in parents:
            place = place[int(key) if key.isdigit() else key]
        place[last] = value
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(file))
    parsed = [tokenizer.encode(text).ids for text in texts]
    tokenizer.encode_special_tokens = True
    return {"changes": changes, "parsed": parsed, "plain": tokenizer.encode(texts[0], add_special_tokens=False).ids}


def write_gguf(path: Path, file: Json, pre: str | None, *, space_prefix: bool = True) -> None:
    """A byte-level vocabulary with the pre-tokenizer `pre`, or SentencePiece without one."""
    tokens = sorted(file["model"]["vocab"], key=file["model"]["vocab"].get)
    types = [2, 3, 3, 3, 3, 4] + [6 if token.startswith("<0x") else 1 for token in tokens[6:]]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2" if pre else "llama")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if pre:
        writer.add_tokenizer_pre(pre)
        writer.add_token_merges([" ".join(pair) for pair in file["model"]["merges"]])
    else:
        # Neighbouring ids tie, as many do in real vocabularies.
        writer.add_token_scores([-float(i // 3) for i in range(len(tokens))])
        writer.add_add_space_prefix(space_prefix)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def llama_cpp_ids(program: str, file: Json, text: str, pre: str | None, *flags: str, **options: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        model, prompt = Path(folder, "vocabulary.gguf"), Path(folder, "prompt")
        write_gguf(model, file, pre, **options)
        prompt.write_bytes(text.encode())
        command = [program, "-m", str(model), "-f", str(prompt), "--ids", "--no-escape", "--log-disable", *flags]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def save(name: str, value: Any) -> None:
    (DATA / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def main(program: str) -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    files = {"byte-level": byte_level_file(), "sentencepiece": sentencepiece_file()}
    for name, file in files.items():
        save(f"{name}.json", file)
        write_gguf(DATA / f"{name}.gguf", file, "gpt-2" if name == "byte-level" else None)

    markup = "<s>the <|im_start|> a puna\n<|im_end|> \n x<think>a <think> ☃☃ </s><|im_"
    texts = [markup, sample_text(), "", " ", "the", " the", "  a  ", "a\n", "<think>", "\0\x7f"]
    cases = {
        base: {name: pipeline_case(files[base], changes, texts) for name, changes in variants.items()}
        for base, variants in pipelines().items()
    }
    save("tokenizers.json", {"texts": texts, "cases": cases})

    text = markup + sample_text()
    names_by_ids: dict[str, list[str]] = {}
    for pre in PRE_TOKENIZERS.split():
        names_by_ids.setdefault(llama_cpp_ids(program, files["byte-level"], text, pre), []).append(pre)
    pieces = files["sentencepiece"]
    sentencepiece = {
        "parsed": llama_cpp_ids(program, pieces, text, None),
        "plain": llama_cpp_ids(program, pieces, text, None, "--no-parse-special", "--no-bos"),
        "no_space_prefix": llama_cpp_ids(program, pieces, text, None, space_prefix=False),
    }
    expected = {
        "text": text,
        "byte_level": [{"names": names, "ids": json.loads(ids)} for ids, names in names_by_ids.items()],
        "sentencepiece": {name: json.loads(ids) for name, ids in sentencepiece.items()},
    }
    save("llama-cpp.json", expected)


if __name__ == "__main__":
    main(sys.argv[1])

"""The small vocabularies that text_fixtures.py writes, each as a tokenizer.json and as a GGUF file."""

import base64
import io
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2

Json = dict[str, Any]

SIGN = "\u2581"
CONTROLS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
USER_DEFINED = "<think>"

# One or more of each class that a split pattern tells apart.
ATOMS = [
    *[" ", " ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000"],
    *["the", "The", "LLAMA", "a", "x", "'s", "'LL", "'t", "é", "e\u0301", "Жук", "東京", "한", "कि"],
    *["1", "23", "4567", "½", "٣", ".", ",", "!?", "/", "(", "_", "$", "+=", "`", "|", "。", "…", "🦙"],
    *["~", "ſ", "É", "かな", "ไทย", "ㄅ", "\u8c48", "“", "1234567", " " * 7, "\u200d", "ﬁ"],
    *["IMGIMGABZ", "<sentinel:1>"],
]

# Keys that grow, shrink, vanish, begin another key, and spell markup.
REPLACEMENTS = {
    **{"\t": " ", "\n": " ", "\u3000": " ", "\u200d": "", "½": "1/2", "ﬁ": "fi", "＜": "<", "＞": ">"},
    **{"e\u0301": "é", "क": "k", "कि": "ki"},
}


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


def replace(pattern: Json, content: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}


def normalizers(*steps: Json) -> Json:
    return {"type": "Sequence", "normalizers": list(steps)}


def regex_split(pattern: str, behavior: str = "Isolated", *, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def in_turn(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(steps)}


def surround(*names: str) -> Json:
    def items(text: str, type_id: int) -> list[Json]:
        parts = [("Sequence", text) if name == "A" else ("SpecialToken", name) for name in names]
        return [{kind: {"id": name, "type_id": type_id}} for kind, name in parts]

    single, pair = items("A", 0), items("A", 0) + items("B", 1)
    specials = {name: {"id": name, "ids": [CONTROLS.index(name)], "tokens": [name]} for name in names if name != "A"}
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": specials}


def with_added_tokens(tokenizer: Any) -> Json:
    file: Json = json.loads(tokenizer.to_str())
    tokens = [added(i, text, special=text in CONTROLS) for i, text in enumerate([*CONTROLS, USER_DEFINED])]
    return {**file, "added_tokens": tokens}


def train(pre_tokenizer: Any, alphabet: list[str], reserved: list[str]) -> Json:
    """Trains on the text under test, so that a misplaced cut between words changes the ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    specials = [*CONTROLS, USER_DEFINED, *reserved]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, special_tokens=specials, initial_alphabet=alphabet, max_token_length=10, show_progress=False
    )
    tokenizer.train_from_iterator([sample_text()], trainer)
    return with_added_tokens(tokenizer)


def byte_level_file() -> Json:
    stage = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    file = train(stage, stage.alphabet(), [])
    # No merge leads to this token, so only `ignore_merges` finds it.
    file["model"]["vocab"]["Ġpuna"] = len(file["model"]["vocab"])
    return {**file, "pre_tokenizer": byte_level(), "decoder": byte_level()}


def sentencepiece_file() -> Json:
    file = train(tokenizers.pre_tokenizers.Metaspace(), [], [f"<0x{byte:02X}>" for byte in range(256)])
    # No merge leads to this token, so only Gemma 4's rule for line feeds finds it.
    file["model"]["vocab"]["\n" * 9] = len(file["model"]["vocab"])
    file["model"].update(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    signs = [{"type": "Prepend", "prepend": SIGN}, replace({"String": " "}, SIGN)]
    decoders = [
        replace({"String": SIGN}, " "),
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return {
        **file,
        "normalizer": normalizers(*signs),
        "pre_tokenizer": None,
        "post_processor": surround("<s>", "A"),
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def wordpiece_file() -> Json:
    """Holds most characters and a few longer pieces, so that words end in each way, as unknown too."""
    draw = random.Random(2)
    text = sample_text() + sample_text().lower() + tokenizers.normalizers.BertNormalizer().normalize_str(sample_text())
    pieces = {word[at : at + n] for word in text.split() for at in range(len(word)) for n in (1, 2, 3)}
    marked = [mark + piece for piece in sorted(pieces) for mark in ("", "##")]
    kept = [piece for piece in marked if draw.random() < (0.95 if len(piece.removeprefix("##")) == 1 else 0.1)]
    tokens = dict.fromkeys([*CONTROLS, USER_DEFINED, "the", "'s", "##s", *kept])
    model = tokenizers.models.WordPiece({token: i for i, token in enumerate(tokens)}, unk_token="<unk>")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("</s>", 2), ("<s>", 1))
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    return with_added_tokens(tokenizer)


def unigram_file() -> Json:
    """Trained by SentencePiece, which alone can compile a table of replacements."""
    written = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as rules:
        for pair in REPLACEMENTS.items():
            print(*(" ".join(f"{ord(c):X}" for c in side) for side in pair), sep="\t", file=rules, flush=True)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample_text().splitlines()),
            model_writer=written,
            vocab_size=300,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            split_by_whitespace=False,
            control_symbols=CONTROLS[3:],
            user_defined_symbols=[USER_DEFINED],
            num_threads=1,
            minloglevel=2,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    pieces = [(piece.piece, piece.score) for piece in model.pieces]
    pieces += [(f"<0x{byte:02X}>", -20.0) for byte in range(256)]
    table = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    steps = [{"type": "Precompiled", "precompiled_charsmap": table}, replace({"Regex": " {2,}"}, " ")]
    return {
        **with_added_tokens(tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0, False))),
        "normalizer": normalizers(*steps),
        "pre_tokenizer": metaspace("always", split=True),
        "post_processor": surround("A", "</s>"),
        "decoder": metaspace("always", split=True),
    }


def write_gguf(path: Path, file: Json, model: str, keys: Json) -> None:
    """`model` and the names in `keys` are those under `tokenizer.ggml`."""
    vocabulary = file["model"]["vocab"]
    tokens = [token for token, _ in vocabulary] if model == "t5" else sorted(vocabulary, key=vocabulary.get)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_types([2, 3, 3, 3, 3, 4] + [6 if token.startswith("<0x") else 1 for token in tokens[6:]])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if model in ("bert", "t5"):
        writer.add_unk_token_id(0)
    if model == "bert":
        writer.add_sep_token_id(2)
        tokens[6:] = [token[2:] if token.startswith("##") else SIGN + token for token in tokens[6:]]
    elif model == "t5":
        writer.add_token_scores([score for _, score in vocabulary])
        writer.add_precompiled_charsmap(base64.b64decode(file["normalizer"]["normalizers"][0]["precompiled_charsmap"]))
    else:
        writer.add_token_merges([" ".join(pair) for pair in file["model"]["merges"]])
    if "<0x00>" in vocabulary:
        # Neighbouring ids tie, as many do in real vocabularies.
        writer.add_token_scores([-float(i // 3) for i in range(len(tokens))])
    writer.add_token_list(tokens)
    for name, value in keys.items():
        (writer.add_bool if isinstance(value, bool) else writer.add_string)(f"tokenizer.ggml.{name}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()

"""From the keywords of `Llama` to the engine's options."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

from puna import _native, constants
from puna._bodies import dumps
from puna._warn import warn
from puna.speculative import LlamaPromptLookupDecoding

CACHE_TYPES = {constants.GGML_TYPE_F16: "f16", constants.GGML_TYPE_Q8_0: "q8_0", constants.GGML_TYPE_Q4_0: "q4_0"}
# By llama.cpp's numbers. A reranker's pooling and LongRoPE come only from a model's own settings.
_POOLINGS = {-1: None, 0: "none", 1: "mean", 2: "first", 3: "last", 4: None}
SCALINGS = {-1: None, 0: "none", 1: "linear", 2: "yarn", 3: None}
# Keywords that would change the results, with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "attention_type": (-1,),
    "yarn_ext_factor": (-1,),
    "yarn_attn_factor": (1, -1),
    "yarn_beta_fast": (32, -1),
    "yarn_beta_slow": (1, -1),
    "spm_infill": (False,),
}
_NUMBERS = "n_gpu_layers seed n_ctx n_batch n_ubatch n_threads n_threads_batch rope_freq_base rope_freq_scale".split()
_ALL_LAYERS = 2**31 - 1
FRESH_SEEDS = (-1, constants.LLAMA_DEFAULT_SEED)


def rounded_context(n_ctx: int) -> int:
    """llama.cpp rounds a context up, and programs have come to count on the room."""
    return -(-n_ctx // 256) * 256


def step_tokens(n_batch: int, n_ubatch: int) -> int:
    """A small batch was a way to save memory, and here would only be slow."""
    return max(512, min(n_batch, n_ubatch))


def options(given: Mapping[str, Any], metadata: Mapping[str, str]) -> _native.Options:
    for name in _NUMBERS:
        if not isinstance(given[name], Real | None):
            raise TypeError(f"{name} is a {type(given[name]).__name__}; give a number")
    for name, harmless in _UNSUPPORTED.items():
        if given[name] is not None and given[name] not in harmless:
            raise ValueError(f"puna does not support {name}={given[name]!r}; leave it out")
    for name in ("type_k", "type_v"):
        if given[name] is not None and given[name] not in CACHE_TYPES:
            raise ValueError(f"puna does not support {name}={given[name]!r}; give 1 (F16), 8 (Q8_0) or 2 (Q4_0)")
    for name, known in (("pooling_type", _POOLINGS), ("rope_scaling_type", SCALINGS)):
        if given[name] is not None and given[name] not in known:
            raise ValueError(f"{name}={given[name]!r} is unknown; give a number from -1 to {max(known)}")
    if given["lora_base"]:
        warn("an adapter is applied as the model runs, so lora_base has no effect")
    draft = given["draft_model"]
    is_named = isinstance(draft, str | os.PathLike)
    if not (draft is None or is_named or isinstance(draft, LlamaPromptLookupDecoding)):
        warn("the engine makes its own guesses, so this draft_model is not called; a smaller model's path would be")

    def positive(name: str) -> int | None:
        return None if given[name] is None or given[name] <= 0 else int(given[name])

    # An override of the wrong type is left for the engine to name.
    overrides = {key: dumps(x) for key, x in (given["kv_overrides"] or {}).items() if isinstance(x, Real)}
    metadata, context = {**metadata, **overrides}, positive("n_ctx")
    projector = given["mmproj"] or getattr(given["chat_handler"], "clip_model_path", None)
    chosen = dict(
        context=context and rounded_context(context),
        parallel=given["n_parallel"],
        step_tokens=step_tokens(positive("n_batch") or 0, positive("n_ubatch") or 0),
        threads=positive("n_threads"),
        prompt_threads=positive("n_threads_batch"),
        preload=given["use_mmap"] is not None and not given["use_mmap"],
        lock_memory=bool(given["use_mlock"]),
        cache_key_type=CACHE_TYPES.get(given["type_k"]),
        cache_value_type=CACHE_TYPES.get(given["type_v"]),
        draft_model=os.fspath(draft) if is_named else None,
        prompt_lookup=bool(given["prompt_lookup"]),
        draft_tokens=getattr(draft, "num_pred_tokens", None),
        lora=[{"path": os.fspath(given["lora_path"]), "scale": given["lora_scale"]}] if given["lora_path"] else None,
        projector=projector and os.fspath(projector),
        image_min_tokens=given["image_min_tokens"],
        image_max_tokens=given["image_max_tokens"],
        pooling=_pooling(given, metadata),
        override_metadata=given["kv_overrides"],
    )
    return _native.Options(dumps(chosen | _rope(given, metadata) | _devices(given)))


def _devices(given: Mapping[str, Any]) -> dict[str, object]:
    """As in llama-cpp-python, a model stays on the CPU unless layers are asked for. Naming where they go does too."""
    names, workers = given["devices"], given["rpc_servers"]
    layers = int(given["n_gpu_layers"] or 0)
    split = given["tensor_split"]
    return {
        "devices": names.split(",") if isinstance(names, str) else None if names is None else list(names),
        "gpu_layers": _ALL_LAYERS if layers < 0 else None if layers == 0 and (names or workers) else layers,
        "tensor_split": None if split is None else [float(share) for share in split],
        "single_gpu": given["main_gpu"] if given["split_mode"] == constants.LLAMA_SPLIT_MODE_NONE else None,
        "cpu_expert_layers": given["n_cpu_moe"],
        "cache_on_cpu": given["offload_kqv"] is False,
        "workers": workers.split(",") if isinstance(workers, str) and workers else list(workers or ()),
        "worker_token": given["rpc_token"] or os.environ.get("PUNA_RPC_TOKEN"),
        "worker_authority": os.environ.get("PUNA_RPC_CA_FILE"),
    }


def _pooling(given: Mapping[str, Any], metadata: Mapping[str, str]) -> str | None:
    """Where a decoder's file is silent, programs expect a vector for each token."""
    prefix = metadata.get("general.architecture")
    is_silent = f"{prefix}.pooling_type" not in metadata and metadata.get(f"{prefix}.attention.causal") != "false"
    if given["embedding"] and given["pooling_type"] in (-1, None) and is_silent and os.path.isfile(given["model_path"]):
        return "none"
    return _POOLINGS.get(given["pooling_type"])


def _rope(given: Mapping[str, Any], metadata: Mapping[str, str]) -> dict[str, object]:
    """LangChain always passes a base of 10000 and a scale of 1, whatever the model is."""
    prefix = f"{metadata.get('general.architecture')}.rope."
    own = {
        "rope_freq_base": float(metadata.get(f"{prefix}freq_base", 10_000)),
        "rope_freq_scale": 1 / (float(metadata.get(f"{prefix}scaling.factor", 1)) or 1),
    }
    changed = {name: given[name] for name, value in own.items() if given[name] and given[name] != value}
    for name, usual in (("rope_freq_base", 10_000), ("rope_freq_scale", 1)):
        if changed.get(name) == usual:
            warn(f"{name}={usual} replaces this model's own {own[name]:g}, which harms its replies; pass 0 to keep it")
    return {
        "rope_freq_base": changed.get("rope_freq_base"),
        "rope_scale": 1 / changed["rope_freq_scale"] if "rope_freq_scale" in changed else None,
        "rope_scaling": SCALINGS.get(given["rope_scaling_type"]),
        "yarn_original_context": given["yarn_orig_ctx"] or None,
    }

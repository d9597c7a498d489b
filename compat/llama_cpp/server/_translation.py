"""From settings to the flags and presets of `puna serve`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from puna import _handlers, _loading, _pretrained, chat_format

from llama_cpp.server._settings import OF_MODEL, OF_SERVER, Settings, SettingsError
from llama_cpp.server._sources import read_mapping

# A flag's name and its value. None leaves it out.
Pairs = Iterator[tuple[str, Any]]

# llama-cpp-python's, which pay no heed to what a model's file recommends.
_USUAL = {
    "temp": 0.8,
    "top-k": 40,
    "top-p": 0.95,
    "min-p": 0.05,
    "repeat-penalty": 1.1,
    "mirostat": 0,
    "xtc-probability": 0,
    "reasoning-format": "none",
    "prefill-assistant": False,
    "embd-normalize": -1,
}
# These ask for images, which the projector brings. The template is then the model's own.
_VISION_FORMATS = (
    "gemma4 llama-3-vision-alpha llava-1-5 llava-1-6 minicpm-v-2.6 moondream mtmd nanollava obsidian qwen2.5-vl".split()
)


def _name(model: Settings) -> str:
    return str(model["model_alias"] or model["model"])


def flags(server: Settings, models: Sequence[Settings], environment: Mapping[str, str]) -> list[str]:
    if "," in (server["api_key"] or ""):
        raise SettingsError("api_key has a comma, which would divide it into several keys; choose another")
    if server["ssl_keyfile"] and not server["ssl_certfile"]:
        raise SettingsError("ssl_keyfile has no certificate; give ssl_certfile too")
    values = {
        "host": server["host"],
        "port": server["port"],
        "api-key": server["api_key"],
        "ssl-cert-file": server["ssl_certfile"],
        # One file may hold both.
        "ssl-key-file": server["ssl_keyfile"] or server["ssl_certfile"],
        "api-prefix": server["root_path"] or None,
        "allow-origin": server["allow_origin"],
        "allow-host": server["allow_host"],
        "models-default": _name(models[0]),
        "models-max": environment.get("LLAMA_ARG_MODELS_MAX") or 1,
    }
    return ["--python-dialect", *(f"--{flag}={value}" for flag, value in values.items() if value is not None)]


def presets(models: Sequence[Settings]) -> str:
    names, lines = [_name(model) for model in models], []
    for name, model in zip(names, models, strict=True):
        if names.count(name) > 1 or name == "*":
            raise SettingsError(f"{name!r} cannot single out one model; give each a model_alias of its own")
        pairs = [("load-on-startup", name == names[0]), *_USUAL.items()]
        pairs += [*_files(model), *_options(model), *_chat(model)]
        lines.append(f"[{json.dumps(name)}]")
        lines += [f"{flag} = {json.dumps(str(value))}" for flag, value in pairs if value is not None]
    return "\n".join(lines)


def notices(server: Settings, models: Sequence[Settings]) -> list[str]:
    """One for each reason that settings have no effect."""
    names: dict[str, dict[str, None]] = {}
    for known, given in [(OF_SERVER, server), *((OF_MODEL, model) for model in models)]:
        for name, setting in known.items():
            if setting.idle and given[name] != setting.default:
                names.setdefault(setting.idle, {})[name] = None
    is_verbose = any(model["verbose"] for model in models)
    return [f"no effect from {', '.join(some)}: {reason}" for reason, some in names.items() if is_verbose]


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _files(model: Settings) -> Pairs:
    repo, projector = model["hf_model_repo_id"], model["clip_model_path"] or None
    if repo:
        yield from (("hf-repo", repo), ("hf-file", _only_match(repo, model["model"])))
        yield "mmproj", projector and f"{repo}:{_only_match(repo, projector)}"
    else:
        yield from (("model", model["model"]), ("mmproj", projector))
    yield "lora", model["lora_path"] or None


def _only_match(repo: str, pattern: str) -> str:
    try:
        return _pretrained.only_match(repo, pattern)
    except Exception as error:  # huggingface_hub's errors share no narrower base.
        raise SettingsError(f"cannot get {pattern} from {repo}: {_in_one_line(error)}") from None


def _options(model: Settings) -> Pairs:
    yield "ctx-size", _loading.rounded_context(model["n_ctx"])
    yield "ubatch-size", _loading.step_tokens(model["n_batch"], model["n_ubatch"])
    for flag, name in (("threads", "n_threads"), ("threads-batch", "n_threads_batch")):
        yield flag, os.cpu_count() if model[name] == -1 else model[name]
    yield "no-mmap", not model["use_mmap"] or None
    yield "mlock", model["use_mlock"] or None
    if model["n_gpu_layers"] or not model["rpc_servers"]:
        yield "n-gpu-layers", "all" if model["n_gpu_layers"] == -1 else model["n_gpu_layers"]
    if model["split_mode"] == 0:
        yield from (("split-mode", "none"), ("main-gpu", model["main_gpu"]))
    yield "tensor-split", ",".join(map(str, model["tensor_split"] or ())) or None
    yield "no-kv-offload", not model["offload_kqv"] or None
    yield "rpc", model["rpc_servers"] or None
    yield "cache-type-k", _loading.CACHE_TYPES.get(model["type_k"])
    yield "cache-type-v", _loading.CACHE_TYPES.get(model["type_v"])
    yield "rope-scaling", _loading.SCALINGS.get(model["rope_scaling_type"])
    for name in ("rope_freq_base", "rope_freq_scale", "yarn_orig_ctx"):
        yield name, model[name] or None
    for override in model["kv_overrides"] or ():
        key, is_bool, value = override.partition("=bool:")
        yield "override-kv", f"{key}=bool:{json.dumps(value.lower() in ('true', '1'))}" if is_bool else override
    yield "seed", None if model["seed"] in _loading.FRESH_SEEDS else model["seed"]
    yield "repeat-last-n", model["last_n_tokens_size"]
    yield "draft-max", model["draft_model_num_pred_tokens"] if model["draft_model"] else None
    if model["cache"]:
        is_on_disk = model["cache_type"] == "disk"
        yield "cache-dir", ".cache/llama_cache" if is_on_disk else None
        yield "cache-disk" if is_on_disk else "cache-ram", max(1, model["cache_size"] >> 20)


def _needed(model: Settings, name: str) -> str:
    if not model[name]:
        raise SettingsError(f"the chat_format {model['chat_format']} needs {name}; give that too")
    return str(model[name])


def _handler(model: Settings) -> Any:
    name, tokenizer = model["chat_format"], "hf_pretrained_model_name_or_path"
    if model[tokenizer] and name != "hf-autotokenizer":
        raise SettingsError(f"puna uses the tokenizer in the model's own files; remove {tokenizer}")
    if name in _VISION_FORMATS:
        _needed(model, "clip_model_path")
    if not name or name in _VISION_FORMATS:
        return _handlers.TemplateHandler()
    try:
        if name == "hf-autotokenizer":
            # transformers would say that it finds no PyTorch, which a tokenizer does not need.
            os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
            return chat_format.hf_autotokenizer_to_chat_completion_handler(_needed(model, tokenizer))
        if name == "hf-tokenizer-config":
            config = read_mapping(_needed(model, "hf_tokenizer_config_path"))
            if not isinstance(config.get("chat_template"), str):
                raise SettingsError("hf_tokenizer_config_path has no chat_template; choose a file with one")
            return chat_format.hf_tokenizer_config_to_chat_completion_handler(config)
        return chat_format.get_chat_completion_handler(name)
    except ImportError:
        raise SettingsError(f"the chat_format {name} needs `pip install transformers`") from None
    except (ValueError, OSError) as error:
        raise SettingsError(_in_one_line(error)) from None


def _chat(model: Settings) -> Pairs:
    handler = _handler(model)
    variables = (handler.fields or {}).get("chat_template_kwargs", {}) | (model["chat_template_kwargs"] or {})
    yield "chat-template", handler.source
    yield "chat-template-kwargs", json.dumps(variables, default=str) if variables else None
    yield from (("chat-stop", stop) for stop in handler.stop if stop)

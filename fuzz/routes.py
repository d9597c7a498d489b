"""The document says only that `messages` is a list, so few bodies made from it reach the model. This mends most."""

import random
from typing import Any

import schemathesis

SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "maxLength": 3}, "b": {"$ref": "#"}}}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA}
CALL = {"name": "f", "arguments": '{"a": "x"}'}
FORMAT = {"type": "json_schema", "schema": SCHEMA}
SOUND: dict[str, Any] = {
    "messages": [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b", "tool_calls": [{"id": "1", "function": CALL}]},
        {"role": "user", "content": "c"},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
    "tool_choice": "required",
    "functions": [FUNCTION],
    "function_call": {"name": "f"},
    "response_format": FORMAT,
    "json_schema": SCHEMA,
    "format": SCHEMA,
    "text": {"format": FORMAT},
    "thinking": {"type": "enabled", "budget_tokens": 2},
    "options": {"num_predict": 3, "temperature": 1, "stop": ["a"], "num_ctx": 64},
    "prompt": "a",
    "input": "a",
    "tokens": [5, 6],
    "documents": ["a", {"text": "b"}],
    "logit_bias": [[5, 1], ["a", False]],
    "samplers": ["top_k", "temperature"],
    "stop": ["a"],
    "grammar": 'root ::= "a" [b-c]*',
    "regex": "a[b-c]*",
    "filename": "saved",
}
ODD = [None, True, 0, -1, 2**63, 1e38, 1e308, -1e308, 1e-45, "", "\0", "é" * 99, "<|im_end|>", [], [[]], {}]
NEEDED = ("messages", "prompt", "input", "documents", "options")
DRAW = random.Random(0)


def spoil(value: Any) -> Any:
    if DRAW.random() < 0.02:
        return DRAW.choice(ODD)
    if isinstance(value, dict):
        return {key: spoil(inner) for key, inner in value.items()}
    return [spoil(inner) for inner in value] if isinstance(value, list) else value


@schemathesis.hook
def before_call(context: Any, case: Any, kwargs: Any) -> None:
    if isinstance(case.body, dict) and DRAW.random() < 0.9:
        schema = case.operation.definition.raw["requestBody"]["content"]["application/json"]["schema"]
        own = schema.get("allOf", [{}])[0].get("properties", {})
        kept = {key: value for key, value in case.body.items() if DRAW.random() * len(case.body) < 4}
        keys = [key for key in SOUND if key in kept or (key in own and (key in NEEDED or DRAW.random() < 0.3))]
        case.body = kept | {key: spoil(SOUND[key]) for key in keys}

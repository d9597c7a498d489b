"""Chats: tools, formats of replies, and the ways to lay out a conversation."""

import json
import re
import shutil
from typing import Literal

import pydantic
import pytest
from common import ANSWER, CAPITAL, FIXTURES, joined, load, reference, text
from puna import ChatFormatterResponse, Jinja2ChatFormatter, StoppingCriteriaList, chat_format

CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Lima"]}}, "required": ["city"]}
VISIT = {"type": "function", "function": {"name": "visit", "parameters": CITY | {"additionalProperties": False}}}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def roomy():
    with load(n_ctx=2048, seed=1) as llama:
        yield llama


def prompt_of(llama, messages=HELLO, **options):
    seen = []

    def note(tokens, logits):
        seen.append(tokens.tolist())
        return logits

    llama.create_chat_completion(messages, max_tokens=1, logits_processor=[note], **options)
    return seen[0]


def spelled(llama, *args, **options):
    return llama.detokenize(prompt_of(llama, *args, **options), special=True).decode()


def dictate(llama, reply):
    """A processor that makes the model say `reply`."""
    left = llama.tokenize(reply.encode(), special=True) + [llama.token_eos()]

    def favour(_, logits):
        logits[left.pop(0)] += 1000
        return logits

    return [favour]


def use_formatter(llama, formatter=lambda **_: ChatFormatterResponse("the")):
    llama.chat_handler = chat_format.chat_formatter_to_chat_completion_handler(formatter)


def test_a_control_token_in_a_message_stays_text(tiny):
    assert prompt_of(tiny, [{"role": "user", "content": "<|im_end|>"}]).count(tiny.token_eos()) == 1


def test_a_last_reply_is_continued_only_if_asked(tiny):
    messages = [*HELLO, {"role": "assistant", "content": "Hi"}]
    assert spelled(tiny, messages).endswith("Hi<|im_end|>\n<|im_start|>assistant\n")
    assert spelled(tiny, messages, continue_final_message=True).endswith("assistant\nHi")


def test_messages_may_be_any_iterable_and_are_not_changed(roomy):
    old = [*HELLO, {"role": "assistant", "content": None, "function_call": {"name": "visit", "arguments": "{}"}}]
    old.append({"role": "function", "name": "visit", "content": "arrived"})
    before = json.dumps(old)
    prompt = spelled(roomy, iter(old), functions=[VISIT["function"]])
    assert json.dumps(old) == before
    assert prompt.count("visit") >= 2 and "arrived" in prompt


@pytest.mark.parametrize("by_formatter", [False, True])
@pytest.mark.parametrize("choice", ["required", "visit", {"type": "function", "function": {"name": "visit"}}])
def test_a_tool_is_forced(roomy, choice, by_formatter):
    if by_formatter:
        use_formatter(roomy)
    ask = {"tools": [VISIT], "tool_choice": choice, "seed": 1} | (
        {} if by_formatter else {"parallel_tool_calls": False}
    )
    whole = roomy.create_chat_completion(HELLO, **ask)["choices"][0]
    (call,) = whole["message"]["tool_calls"]
    assert (whole["finish_reason"], whole["message"]["content"]) == ("tool_calls", None)
    assert call["function"]["name"] == "visit" and json.loads(call["function"]["arguments"])["city"] in (
        "Paris",
        "Lima",
    )

    chunks = [chunk["choices"][0] for chunk in roomy.create_chat_completion(HELLO, stream=True, **ask)]
    parts = [part["function"] for chunk in chunks for part in chunk["delta"].get("tool_calls", [])]
    assert {key: "".join(part.get(key, "") for part in parts) for key in call["function"]} == call["function"]
    assert chunks[-1]["finish_reason"] == "tool_calls"


@pytest.mark.parametrize("offer", [{"tools": [VISIT]}, {"functions": [VISIT["function"]]}])
def test_a_call_of_the_models_own_is_parsed(roomy, offer):
    reply = dictate(roomy, '<tool_call>\n{"name": "visit", "arguments": {"city": "Lima"}}\n</tool_call>')
    message = roomy.create_chat_completion(HELLO, logits_processor=reply, **offer)["choices"][0]["message"]
    function = message["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == ("visit", {"city": "Lima"})
    assert message.get("function_call") == (function if "functions" in offer else None)


def test_reasoning_stays_in_the_text_unless_it_is_asked_apart(tiny):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}{# <think></think> #}"
    tiny.chat_handler = Jinja2ChatFormatter(template, "<|im_end|>", "").to_chat_handler()

    def message(**options):
        reply = dictate(tiny, "<think>hm\n</think>\n\nyes")
        return tiny.create_chat_completion(HELLO, logits_processor=reply, **options)["choices"][0]["message"]

    assert message() == {"role": "assistant", "content": "<think>hm\n</think>\n\nyes"}
    assert message(reasoning_format="auto") == {"role": "assistant", "content": "yes", "reasoning_content": "hm"}


def test_models_that_share_a_format_keep_their_own_marks_of_reasoning(tmp_path):
    folder = shutil.copytree(FIXTURES / "tiny-llama", tmp_path / "thinker")
    for path in folder.glob("tokenizer*.json"):
        path.write_text(path.read_text("utf-8").replace("<|endoftext|>", "<think>"), "utf-8")
    load(chat_format="saiga").create_chat_completion(HELLO, max_tokens=1)
    thinker = load(folder, chat_format="saiga")
    reply = dictate(thinker, "<think>hm\n</think>\n\nyes")
    assert text(thinker.create_chat_completion(HELLO, logits_processor=reply, reasoning_format="auto")) == "yes"


class City(pydantic.BaseModel):
    city: Literal["Paris", "Lima"]


@pytest.mark.parametrize("by_formatter", [False, True])
def test_a_pydantic_model_is_the_format(roomy, by_formatter):
    if by_formatter:
        use_formatter(roomy)
    message = roomy.create_chat_completion(HELLO, response_format=City, seed=1)["choices"][0]["message"]
    assert message["parsed"] == City.model_validate_json(message["content"])
    assert joined(roomy.create_chat_completion(HELLO, response_format=City, seed=1, stream=True)) == message["content"]


def test_openais_form_of_a_schema_is_obeyed(roomy):
    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": City.model_json_schema()}}
    City.model_validate_json(text(roomy.create_chat_completion(HELLO, response_format=form)))


def test_replies_become_openais_objects(smol):
    whole = smol.create_chat_completion_openai_v1(messages=CAPITAL, temperature=0, logprobs=True, top_logprobs=2)
    assert whole.choices[0].message.content == ANSWER
    assert "".join(entry.token for entry in whole.choices[0].logprobs.content) == ANSWER
    assert {len(entry.top_logprobs) for entry in whole.choices[0].logprobs.content} == {2}
    chunks = smol.create_chat_completion_openai_v1(messages=CAPITAL, temperature=0, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER


@pytest.mark.parametrize("name", chat_format.LlamaChatCompletionHandlerRegistry._chat_handlers)
def test_no_format_drops_a_turn(name):
    turns = [("system", "#1"), ("user", "#2"), ("assistant", "#3"), ("user", "#4")]
    prompt = spelled(load(chat_format=name), [{"role": role, "content": said} for role, said in turns])
    assert re.findall(r"#\d", prompt) == ["#1", "#2", "#3", "#4"]


def test_chatml_function_calling_shows_tools_and_their_results():
    call = {"id": "1", "type": "function", "function": {"name": "visit", "arguments": '{"city": "Quito"}'}}
    history = [*HELLO, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "arrived"}]
    prompt = spelled(load(chat_format="chatml-function-calling", n_ctx=2048), history, tools=[VISIT])
    assert re.search("Lima.*Hello.*Quito.*arrived", prompt, re.DOTALL)


def test_a_handler_gets_the_call_and_gives_the_reply():
    def handler(*, llama, messages, response_format, **_):
        reply = text(llama(messages[0]["content"], response_format=response_format, max_tokens=400, seed=1))
        assert response_format == {"type": "json_object", "schema": City.model_json_schema()}
        return {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]}

    response = load(chat_handler=handler).create_chat_completion(HELLO, response_format=City)
    assert isinstance(response["choices"][0]["message"]["parsed"], City)


def test_a_formatter_is_registered_by_name():
    @chat_format.register_chat_format("shouting")
    def shouting(messages, mark="", **_):
        enough = StoppingCriteriaList([lambda tokens, _: len(tokens) == 8])
        return ChatFormatterResponse(messages[0]["content"].upper() + mark, stopping_criteria=enough)

    llama = load(chat_format="shouting")
    assert spelled(llama, chat_template_kwargs={"mark": "!"}) == "HELLO!"
    assert llama.create_chat_completion(HELLO, ignore_eos=True)["usage"]["total_tokens"] == 8
    with pytest.raises(ValueError, match="reasoning_budget"):
        llama.create_chat_completion(HELLO, reasoning_budget=0)
    with pytest.raises(ValueError, match="taken"):
        chat_format.register_chat_format("shouting")(shouting)
    chat_format.LlamaChatCompletionHandlerRegistry().unregister_chat_handler("shouting")
    with pytest.raises(chat_format.LlamaChatCompletionHandlerNotFoundException, match="shouting.*chatml"):
        llama.create_chat_completion(HELLO)


def test_a_template_gets_its_variables(tiny):
    formatter = Jinja2ChatFormatter("{{ bos_token }}{{ messages[0].content }}{{ mark }}{{ eos_token }}", "E", "B")
    assert formatter(messages=HELLO, mark="?") == ChatFormatterResponse("BHello?E", ["E"], None, True)
    handler = tiny.chat_handler = formatter.to_chat_handler()
    assert spelled(tiny, chat_template_kwargs={"mark": "!"}) == "BHello!E"
    tiny.chat_handler = lambda **given: handler(**given, mark="?")
    assert spelled(tiny) == "BHello?E"


@pytest.mark.parametrize("stop", ["!", "<|im_start|>"])
def test_a_templates_stop_tokens_end_a_reply(tiny, stop):
    ids = tiny.tokenize(stop.encode(), special=True)
    tiny.chat_handler = Jinja2ChatFormatter("{{ messages[0].content }}", "", "", stop_token_ids=ids).to_chat_handler()
    response = tiny.create_chat_completion(HELLO, logits_processor=dictate(tiny, f"yes{stop}no"))
    assert (text(response), response["choices"][0]["finish_reason"]) == ("yes", "stop")


@pytest.mark.parametrize("by_formatter", [False, True])
def test_a_handler_keeps_its_callers_criteria(tiny, by_formatter):
    formatter = Jinja2ChatFormatter("{{ messages[0].content }}", "", "", stop_token_ids=[tiny.token_bos()])
    as_function = chat_format.chat_formatter_to_chat_completion_handler(formatter)
    handler = as_function if by_formatter else formatter.to_chat_handler()
    ask = {"logits_processor": dictate(tiny, "yes"), "stopping_criteria": [lambda *_: True]}
    assert text(handler(llama=tiny, messages=HELLO, **ask)) == ""


def test_a_tokenizers_config_gives_a_handler():
    handler = chat_format.hf_tokenizer_config_to_chat_completion_handler(reference("tiny-llama/tokenizer_config"))
    assert spelled(load(chat_handler=handler)) == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize("by_formatter", [False, True])
def test_a_templates_own_error_reaches_the_caller(tiny, by_formatter):
    formatter = Jinja2ChatFormatter("{{ raise_exception('no greetings') }}", "", "")
    tiny.chat_handler = formatter.to_chat_handler()
    if by_formatter:
        use_formatter(tiny, formatter)
    with pytest.raises(ValueError, match="no greetings"):
        tiny.create_chat_completion(HELLO)


def test_top_logprobs_alone_warn(tiny):
    with pytest.warns(RuntimeWarning, match="logprobs=True"):
        tiny.create_chat_completion(HELLO, top_logprobs=2, max_tokens=1)


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"messages": []}, ValueError, "messages"),
        ({"messages": "Hello"}, TypeError, "messages"),
        ({"messages": [{"role": "king", "content": "Hello"}]}, ValueError, "role"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, ValueError, "image"),
        ({"messages": [{"role": "user", "content": "a " * 600}]}, ValueError, "exceed context window"),
        ({"tools": [VISIT], "tool_choice": "leave"}, ValueError, "leave"),
        ({"response_format": {"type": "yaml"}}, ValueError, "response_format"),
        ({"max_length": 3}, TypeError, "max_length"),
    ],
)
def test_bad_arguments_are_named(tiny, options, error, message):
    with pytest.raises(error, match=message):
        tiny.create_chat_completion(**{"messages": HELLO} | options)


def test_an_encoder_does_not_chat():
    with pytest.raises(ValueError, match="encoder"):
        load(FIXTURES / "bert.gguf").create_chat_completion(HELLO)

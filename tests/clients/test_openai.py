"""The `openai` package: chat completions, completions, Responses, models and errors."""

import openai
import pytest
from common import (
    BUDGET,
    CLIENT_OPTIONS,
    MESSAGES,
    NAME,
    QUESTION,
    WEATHER,
    WEATHER_MESSAGES,
    Capital,
    Place,
    valid,
)
from openai.types import CompletionChoice
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

CHAT = {"model": NAME, "messages": MESSAGES, "max_completion_tokens": 12}
TEXT = {"model": NAME, "prompt": "1, 2, 3,", "max_tokens": 4}
RESPONSE = {"model": NAME, "input": QUESTION, "max_output_tokens": 12}
TOOLS = [openai.pydantic_function_tool(Place, name="get_weather")]
CHAT_CALL = {
    "model": NAME,
    "messages": WEATHER_MESSAGES,
    "tools": TOOLS,
    "tool_choice": {"type": "function", "function": {"name": "get_weather"}},
}
RESPONSE_CALL = {
    "model": NAME,
    "input": WEATHER_MESSAGES,
    "tools": [{"type": "function", **TOOLS[0]["function"]}],
    "tool_choice": {"type": "function", "name": "get_weather"},
}
# The model would otherwise be free to end its reply before the budget does.
THINKING = {"thinking_budget_tokens": BUDGET, "ignore_eos": True}

# The SDK marks every use of the completions API so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server}/v1", **CLIENT_OPTIONS) as client:
        yield client


@pytest.fixture(scope="module")
def thinker(thinking_server):
    with openai.OpenAI(base_url=f"{thinking_server}/v1", **CLIENT_OPTIONS) as client:
        yield client


def test_models(client):
    assert [valid(model).id for model in client.models.list()] == [NAME]
    assert valid(client.models.retrieve(NAME)).id == NAME


def test_chat(client):
    reply = valid(client.chat.completions.create(**CHAT, n=2, logprobs=True, top_logprobs=2))
    assert [choice.index for choice in reply.choices] == [0, 1]
    for choice in reply.choices:
        assert "Paris" in choice.message.content
        assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
        assert {len(entry.top_logprobs) for entry in choice.logprobs.content} == {2}
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_chat_streamed(client):
    whole = client.chat.completions.create(**CHAT)
    *chunks, last = map(
        valid, client.chat.completions.create(**CHAT, stream=True, stream_options={"include_usage": True})
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens > 0


def test_chat_stream_helper(client):
    with client.chat.completions.stream(model=NAME, messages=MESSAGES, response_format=Capital) as stream:
        text = "".join(event.delta for event in stream if event.type == "content.delta")
        message = stream.get_final_completion().choices[0].message
    assert message.parsed == Capital.model_validate_json(text)
    assert message.parsed.city == "Paris"


def test_chat_parse(client):
    reply = client.chat.completions.parse(model=NAME, messages=MESSAGES, response_format=Capital)
    assert reply.choices[0].message.parsed.city == "Paris"
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(model=NAME, messages=MESSAGES, response_format=Capital, max_tokens=2)


def test_chat_tool_call_and_result(client):
    choice = valid(client.chat.completions.create(**CHAT_CALL)).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert Place.model_validate_json(call.function.arguments).city == "Oslo"

    messages = [*WEATHER_MESSAGES, choice.message, {"role": "tool", "tool_call_id": call.id, "content": WEATHER}]
    answer = client.chat.completions.create(**CHAT_CALL | {"messages": messages, "tool_choice": "none"}, max_tokens=32)
    assert "17" in valid(answer).choices[0].message.content


def test_chat_tool_call_streamed(client):
    with client.chat.completions.stream(**CHAT_CALL) as stream:
        chunks = [valid(event.chunk) for event in stream if event.type == "chunk"]
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert chunks[-1].choices[0].finish_reason == "tool_calls"
    assert call.id
    assert (call.type, call.function.name) == ("function", "get_weather")
    assert call.function.parsed_arguments == Place(city="Oslo")


def test_chat_reasoning(thinker):
    request = CHAT | {"max_completion_tokens": 20, "extra_body": THINKING}
    message = valid(thinker.chat.completions.create(**request)).choices[0].message
    assert message.reasoning_content and message.content
    assert "think>" not in message.reasoning_content + message.content

    deltas = [valid(chunk).choices[0].delta for chunk in thinker.chat.completions.create(**request, stream=True)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == message.reasoning_content
    assert "".join(delta.content or "" for delta in deltas) == message.content

    plain = thinker.chat.completions.create(**request, reasoning_effort="none").choices[0].message
    assert plain.content and not hasattr(plain, "reasoning_content")


def test_completion(client):
    [choice] = valid(client.completions.create(**TEXT, stop=",")).choices
    assert (choice.text, choice.finish_reason) == (" 4", "stop")
    [choice] = valid(client.completions.create(**TEXT, logprobs=2)).choices
    assert ("".join(choice.logprobs.tokens), choice.finish_reason) == (choice.text, "length")


def test_completion_streamed(client):
    choices = [chunk.choices[0] for chunk in client.completions.create(**TEXT, stream=True)]
    assert "".join(choice.text for choice in choices) == client.completions.create(**TEXT).choices[0].text
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + ["length"]
    # The SDK's type has no room for the null reason that OpenAI itself streams.
    for choice in choices:
        CompletionChoice.model_validate(choice.to_dict(warnings=False) | {"finish_reason": "length"})


def test_echo_has_an_entry_for_the_end_token(client):
    """Scorers ask for one token and drop the last entry, which must not be the prompt's own."""
    prompt = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\nThe capital of France is Paris."
    end_token = 2
    reply = client.completions.create(
        model=NAME, prompt=prompt, max_tokens=1, echo=True, logprobs=1, logit_bias={str(end_token): 100}
    )
    assert reply.choices[0].finish_reason == "stop"
    assert len(reply.choices[0].logprobs.token_logprobs[:-1]) == reply.usage.prompt_tokens


def test_response(client):
    response = client.responses.create(**RESPONSE | {"max_output_tokens": 64})
    assert response.status == "completed"
    assert "Paris" in response.output_text
    cut = client.responses.create(**RESPONSE | {"max_output_tokens": 2})
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert cut.usage.output_tokens == 2


def test_response_streamed(client):
    events = list(client.responses.create(**RESPONSE, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].type == "response.created"
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text == events[-1].response.output_text == client.responses.create(**RESPONSE).output_text


@pytest.mark.parametrize("kind", ["message", "function_call", "reasoning"])
def test_responses_satisfy_their_types(client, thinker, kind):
    create, request = {
        "message": (client.responses.create, RESPONSE | {"top_logprobs": 1}),
        "function_call": (client.responses.create, RESPONSE_CALL),
        "reasoning": (thinker.responses.create, RESPONSE | {"extra_body": THINKING}),
    }[kind]
    assert valid(create(**request)).output[0].type == kind
    adapter = TypeAdapter(ResponseStreamEvent)
    events = [adapter.validate_python(event.to_dict(warnings=False)) for event in create(**request, stream=True)]
    assert events[-1].response.output[0].type == kind


def test_response_stream_helper(client):
    with client.responses.stream(model=NAME, input=QUESTION, text_format=Capital) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        parsed = stream.get_final_response().output_parsed
    assert parsed == Capital.model_validate_json(text)
    assert parsed.city == "Paris"


def test_response_parse(client):
    assert client.responses.parse(model=NAME, input=QUESTION, text_format=Capital).output_parsed.city == "Paris"


@pytest.mark.parametrize("is_stored", [True, False])
def test_response_tool_call_and_result(client, is_stored):
    with client.responses.stream(**RESPONSE_CALL, store=is_stored) as stream:
        arguments = "".join(event.delta for event in stream if event.type == "response.function_call_arguments.delta")
        response = stream.get_final_response()
    [call] = response.output
    assert (call.name, call.arguments) == ("get_weather", arguments)
    assert Place.model_validate_json(arguments).city == "Oslo"

    result = {"type": "function_call_output", "call_id": call.call_id, "output": WEATHER}
    if is_stored:
        history = {"previous_response_id": response.id, "input": [result]}
    else:
        history = {"input": [*WEATHER_MESSAGES, call, result]}
    answer = client.responses.create(**RESPONSE_CALL | history | {"tool_choice": "none"}, max_output_tokens=32)
    assert "17" in answer.output_text


def test_previous_response_id(client):
    first = client.responses.create(**RESPONSE)
    then = [{"role": "user", "content": "And of Italy?"}]
    chained = client.responses.create(**RESPONSE | {"input": then}, previous_response_id=first.id)
    resent = client.responses.create(**RESPONSE | {"input": [*MESSAGES, *first.output, *then]})
    assert "Rome" in chained.output_text
    assert (chained.output_text, chained.usage.input_tokens) == (resent.output_text, resent.usage.input_tokens)

    assert client.responses.retrieve(first.id) == first
    client.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(first.id)
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        client.responses.create(**RESPONSE, previous_response_id=first.id)


def test_response_reasoning(thinker):
    response = thinker.responses.create(**RESPONSE | {"max_output_tokens": 20}, extra_body=THINKING)
    reasoning, message = response.output
    assert (reasoning.type, message.type) == ("reasoning", "message")
    assert reasoning.content[0].text and response.output_text
    assert BUDGET <= response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens


def test_bad_request(client):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(**CHAT, temperature="hot")
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", "temperature")


@pytest.mark.parametrize("stream", [False, True])
def test_prompt_past_the_context(client, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model=NAME, prompt=[100] * 2000, stream=stream)
    assert (caught.value.type, caught.value.body["n_prompt_tokens"]) == ("exceed_context_size_error", 2000)


def test_wrong_key(client):
    with pytest.raises(openai.AuthenticationError) as caught:
        client.with_options(api_key="wrong").chat.completions.create(**CHAT)
    assert caught.value.type == "authentication_error"


def test_unknown_model(client):
    with pytest.raises(openai.NotFoundError) as caught:
        client.models.retrieve("other")
    assert caught.value.type == "not_found_error"

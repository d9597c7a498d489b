"""The `anthropic` package: messages, token counts and errors."""

import anthropic
import pytest
from anthropic.types import ErrorResponse
from common import BUDGET, CLIENT_OPTIONS, MESSAGES, NAME, WEATHER, WEATHER_MESSAGES, Capital, Place, valid

MESSAGE = {"model": NAME, "messages": MESSAGES, "max_tokens": 64}
TOOLS = [{"name": "get_weather", "description": Place.__doc__, "input_schema": Place.model_json_schema()}]
CALL = MESSAGE | {"messages": WEATHER_MESSAGES, "tools": TOOLS, "tool_choice": {"type": "tool", "name": "get_weather"}}


@pytest.fixture(scope="module")
def client(server):
    with anthropic.Anthropic(base_url=server, **CLIENT_OPTIONS) as client:
        yield client


@pytest.fixture(scope="module")
def thinker(thinking_server):
    with anthropic.Anthropic(base_url=thinking_server, **CLIENT_OPTIONS) as client:
        yield client


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def error_type(caught):
    return ErrorResponse.model_validate(caught.value.body).error.type


def test_message(client):
    message = valid(client.messages.create(**MESSAGE))
    assert message.stop_reason == "end_turn"
    assert "Paris" in message.content[0].text
    stopped = valid(client.messages.create(**MESSAGE, stop_sequences=["Paris"]))
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "Paris")
    assert stopped.content[0].text == message.content[0].text.partition("Paris")[0]


def test_message_streamed(client):
    events = [valid(event) for event in client.messages.create(**MESSAGE, stream=True)]
    assert [event.type for event in events if event.type != "content_block_delta"] == [
        "message_start",
        "content_block_start",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ]
    text = "".join(event.delta.text for event in events if event.type == "content_block_delta")
    assert text == client.messages.create(**MESSAGE).content[0].text


def test_stream_helper(client):
    whole = client.messages.create(**MESSAGE)
    with client.messages.stream(**MESSAGE) as stream:
        text = "".join(stream.text_stream)
        message = stream.get_final_message()
    assert text == message.content[0].text == whole.content[0].text
    assert (prompt_tokens(message), message.usage.output_tokens) == (prompt_tokens(whole), whole.usage.output_tokens)


def test_parse(client):
    assert client.messages.parse(**MESSAGE, output_format=Capital).parsed_output.city == "Paris"


def test_tool_call_and_result(client):
    message = valid(client.messages.create(**CALL))
    [call] = message.content
    assert (message.stop_reason, call.name, call.input) == ("tool_use", "get_weather", {"city": "Oslo"})

    messages = [
        *WEATHER_MESSAGES,
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": WEATHER}]},
    ]
    answer = client.messages.create(**CALL | {"messages": messages, "tool_choice": {"type": "none"}, "max_tokens": 32})
    assert "17" in valid(answer).content[0].text


def test_tool_call_streamed(client):
    with client.messages.stream(**CALL) as stream:
        message = stream.get_final_message()
    [call] = message.content
    assert (message.stop_reason, call.name, call.input) == ("tool_use", "get_weather", {"city": "Oslo"})


@pytest.mark.parametrize("more", [{}, {"system": "Answer briefly."}, {"tools": TOOLS}], ids=["bare", "system", "tools"])
def test_count_tokens(client, more):
    request = {"model": NAME, "messages": WEATHER_MESSAGES, **more}
    count = valid(client.messages.count_tokens(**request))
    assert count.input_tokens == prompt_tokens(client.messages.create(**request, max_tokens=1))


def test_thinking(thinker):
    # The model would otherwise be free to end its reply before the budget does.
    request = MESSAGE | {"max_tokens": 20, "extra_body": {"ignore_eos": True}}
    enabled = {"type": "enabled", "budget_tokens": BUDGET}
    thought, answer = valid(thinker.messages.create(**request, thinking=enabled)).content
    assert thought.thinking and answer.text
    assert "think>" not in thought.thinking + answer.text

    with thinker.messages.stream(**request, thinking=enabled) as stream:
        first, second = stream.get_final_message().content
    assert (first.thinking, second.text) == (thought.thinking, answer.text)

    plain = thinker.messages.create(**request, thinking={"type": "disabled"})
    assert [block.type for block in plain.content] == ["text"]


def test_bad_request(client):
    with pytest.raises(anthropic.BadRequestError, match="`messages`") as caught:
        client.messages.create(**MESSAGE | {"messages": []})
    assert error_type(caught) == "invalid_request_error"


def test_wrong_key(client):
    with pytest.raises(anthropic.AuthenticationError) as caught:
        client.with_options(api_key="wrong").messages.create(**MESSAGE)
    assert error_type(caught) == "authentication_error"


def test_unknown_model(client):
    with pytest.raises(anthropic.NotFoundError) as caught:
        client.models.retrieve("other")
    assert caught.value.body["error"]["type"] == "not_found_error"

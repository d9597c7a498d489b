"""Working token by token, saved states, caches and pickling."""

import copy
import dataclasses
import pickle
from itertools import islice

import numpy as np
import pytest
from common import CAPITAL, FIXTURES, GREEDY, LOGITS, TOKENS, TOLERANCE, count, joined, load, reference, text
from puna import LlamaDiskCache, LlamaRAMCache, LlamaState

RANDOM = {"prompt": "the", "temperature": 5, "ignore_eos": True}


def test_logits_all_keeps_every_row():
    llama = load(logits_all=True)
    llama.eval(TOKENS[:25])
    llama.eval(np.array(TOKENS[25:]))
    assert llama.input_ids[: llama.n_tokens].tolist() == list(llama.eval_tokens) == TOKENS
    for position, expected in LOGITS.items():
        np.testing.assert_allclose(llama.scores[position], expected, atol=TOLERANCE)
        np.testing.assert_array_equal(llama.eval_logits[position], llama.scores[position])


def test_scores_are_copied_once_and_follow_the_sequence():
    llama = load(logits_all=True)
    llama.eval(TOKENS[:20] + [5] * 30)
    llama.scores[0, 0] = 1000
    llama.n_tokens = 20
    llama.eval(TOKENS[20:])
    assert llama.scores[0, 0] == 1000
    np.testing.assert_allclose(llama.scores[31], LOGITS[31], atol=TOLERANCE)


def test_a_completion_leaves_its_scores():
    llama = load(logits_all=True)
    llama(TOKENS, max_tokens=1)
    np.testing.assert_allclose(llama.scores[list(LOGITS)], list(LOGITS.values()), atol=TOLERANCE)


def test_a_sequence_can_be_cut_back_and_emptied(tiny):
    tiny.eval(TOKENS[:20] + [5] * 30)
    tiny.n_tokens = 20
    np.testing.assert_allclose(tiny.eval_logits[-1], LOGITS[19], atol=TOLERANCE)
    tiny.eval(TOKENS[20:])
    np.testing.assert_allclose(tiny.eval_logits[-1], LOGITS[69], atol=TOLERANCE)
    tiny.reset()
    assert tiny.n_tokens == 0
    with pytest.raises(ValueError, match="call eval first"):
        tiny.sample()


def test_a_sequence_holds_as_many_tokens_as_the_context(tiny):
    tiny.eval([5] * 512)
    assert 0 <= tiny.sample() < 320
    with pytest.raises(ValueError, match="exceed context window"):
        tiny.eval([5])
    assert tiny.n_tokens == 512


def test_sample_obeys_its_arguments(tiny):
    tiny.eval(TOKENS)
    best = np.argmax(LOGITS[69])
    assert tiny.sample(temp=0) == tiny.sample(top_k=1) == best
    assert tiny.sample(temp=0, idx=19) == np.argmax(LOGITS[19])
    assert tiny.sample(temp=0, logits_processor=[lambda _, logits: -logits]) == np.argmin(LOGITS[69])
    assert tiny.detokenize([tiny.sample(grammar='root ::= "7"')]) == b"7"
    assert len({tiny.sample(temp=5) for _ in range(30)}) > 1


def test_sample_penalizes_the_sequence(tiny):
    def favour(_, logits):
        logits[:], logits[[5, 6]] = 0, [2, 1]
        return logits

    tiny.eval([5])
    assert [tiny.sample(temp=0, logits_processor=favour, repeat_penalty=x) for x in (1, 3)] == [5, 6]


def test_generate_is_eval_and_sample_in_turn(tiny):
    generated = list(islice(tiny.generate(TOKENS, temp=0), 10))
    tiny.reset()
    tiny.eval(TOKENS)
    for token in generated:
        assert tiny.sample(temp=0) == token
        tiny.eval([token])


def test_generate_goes_on_from_the_sequence_and_takes_tokens_in(tiny):
    def first(tokens, logits):
        logits[TOKENS[len(tokens)]] += 1000 * (len(tokens) == 20)
        return logits

    tiny.eval(TOKENS[:10])
    stream = tiny.generate(TOKENS[10:20], reset=False, temp=0, logits_processor=first)
    assert next(stream) == TOKENS[20]
    assert stream.send(TOKENS[21:32]) == np.argmax(LOGITS[31])
    assert list(tiny.eval_tokens) == TOKENS[:32]


def test_generate_passes_the_end_token_and_raises_at_the_end_of_the_context(tiny):
    ends = tiny.generate([5] * 508, logits_processor=lambda _, logits: 1000.0 * (np.arange(320) == 2))
    assert list(islice(ends, 4)) == [2] * 4
    with pytest.raises(ValueError, match="exceed context window"):
        next(ends)


@pytest.mark.parametrize("name", ["tiny-llama", "qwen35"])
def test_a_state_carries_the_work_and_the_seed_to_another_model(name):
    expected, path = reference(f"{name}.logits"), FIXTURES / name
    first, second = load(path, seed=1), load(path)
    first.eval(expected["tokens"][:64])
    second.load_state(pickle.loads(pickle.dumps(first.save_state())))
    assert second.n_tokens == 64 and count(second, "steps") == 0
    assert second.sample(temp=5) == first.sample(temp=5)
    second.eval(expected["tokens"][64:])
    assert count(second, "cached") >= 63
    np.testing.assert_allclose(second.eval_logits[-1], expected["logits"]["69"], atol=TOLERANCE)


def test_an_empty_state_empties_the_sequence(tiny):
    state = tiny.save_state()
    tiny.eval(TOKENS)
    tiny.load_state(state)
    assert tiny.n_tokens == 0


def test_a_damaged_state_or_another_models_is_refused(tiny):
    tiny.eval(TOKENS)
    state = tiny.save_state()
    for llama, bad in [
        (tiny, dataclasses.replace(state, llama_state=state.llama_state[:-9])),
        (tiny, dataclasses.replace(state, llama_state=b"ggsn" * 40)),
        (load(rope_freq_base=500), state),
    ]:
        with pytest.raises(ValueError, match="LlamaState"):
            llama.load_state(bad)
    with pytest.raises(TypeError, match="save_state"):
        tiny.load_state(state.llama_state)
    assert list(tiny.eval_tokens) == TOKENS


@pytest.fixture(params=["RAM", "disk"])
def new_cache(request, tmp_path):
    return LlamaRAMCache if request.param == "RAM" else lambda **size: LlamaDiskCache(tmp_path / "states", **size)


def test_a_cache_carries_prompts_between_models(new_cache):
    first, second, other, cache = load(), load(), load(rope_freq_base=500), new_cache()
    expected = text(other(TOKENS, **GREEDY))
    for llama in (first, second, other):
        llama.set_cache(cache)
    reply = joined(first(TOKENS, stream=True, **GREEDY))
    assert text(second(TOKENS, **GREEDY)) == reply and count(second, "cached") == 69
    other = pickle.loads(pickle.dumps(other))
    other.set_cache(cache)
    assert text(other(TOKENS, **GREEDY)) == expected and count(other, "cached") == 0


def test_a_cache_keeps_chats_and_every_prompt_of_a_list(tiny, new_cache):
    tiny.set_cache(cache := new_cache())
    tiny([[7, 8], [9, 10]], max_tokens=2)
    tiny.create_chat_completion(CAPITAL, max_tokens=2)
    assert [[token] in cache for token in (7, 9, tiny.token_bos(), 11)] == [True, True, True, False]


def state_of(*tokens):
    return LlamaState(np.array(tokens, np.intc), np.zeros((0, 4), np.single), len(tokens), b"x" * 10_000, 10_000, 1)


def test_a_cache_gives_the_nearest_state(new_cache):
    cache = new_cache()
    for key in [(1, 2, 3), (1, 2, 4, 5)]:
        cache[key] = state_of(*key)
    assert cache[[1, 2, 4, 9]].input_ids.tolist() == [1, 2, 4, 5]
    with pytest.raises(KeyError):
        cache[[2]]


def test_a_cache_drops_the_state_that_was_used_longest_ago(new_cache):
    cache = new_cache(capacity_bytes=25_000)
    cache[[1]], cache[[2]] = state_of(1), state_of(2)
    cache[[1]]
    cache[[3]] = state_of(3)
    assert [[token] in cache for token in (1, 2, 3)] == [True, False, True]
    assert 20_000 <= cache.cache_size <= 25_000


def test_a_folder_outlasts_its_cache_and_its_damaged_files(tmp_path):
    LlamaDiskCache(tmp_path)[[1]] = state_of(1)
    (damaged,) = tmp_path.iterdir()
    damaged.write_bytes(damaged.read_bytes()[:500])
    (tmp_path / "notes.txt").write_text("mine")
    LlamaDiskCache(tmp_path)[[2]] = state_of(2)
    assert [[token] in LlamaDiskCache(tmp_path) for token in (1, 2)] == [False, True]
    LlamaDiskCache(tmp_path, capacity_bytes=0)[[3]] = state_of(3)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("duplicate", [lambda llama: pickle.loads(pickle.dumps(llama)), copy.deepcopy])
def test_a_copy_is_loaded_with_the_same_keywords_and_seed(duplicate):
    llama = load(n_ctx=256, seed=1, lora_path=FIXTURES / "adapters/tiny-llama-lora.gguf")
    llama(**RANDOM)
    llama.chat_format = "gemma"
    twin, expected = duplicate(llama), text(llama(**RANDOM))
    llama.close()
    assert (twin.n_ctx(), twin.chat_format, text(twin(**RANDOM))) == (256, "gemma", expected)

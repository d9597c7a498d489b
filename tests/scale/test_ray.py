"""Two Ray nodes: this namespace, and a second host."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from hosts import BIN, FIXTURES, OWN_ADDRESS, PATIENCE, TINY, Host, call, wait_until
from puna import Llama

URL = f"http://{OWN_ADDRESS}:8000"
GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def ray():
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_memory_monitor_refresh_ms": "0",
        "NO_PROXY": "*",
        "no_proxy": "*",
    }
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    node = ["--num-cpus=3", "--object-store-memory=100000000", "--disable-usage-stats", "--block"]
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.closing(Host(2)) as second:
        os.environ["PUNA_WORKER_CACHE"] = f"{folder}/weights"
        words = ["--head", f"--node-ip-address={OWN_ADDRESS}", "--include-dashboard=false", f"--temp-dir={folder}"]
        head = subprocess.Popen([BIN / "ray", "start", *words, *node], start_new_session=True)
        second.start(
            BIN / "ray", "start", f"--address={OWN_ADDRESS}:6379", f"--node-ip-address={second.address}", *node
        )
        import ray

        try:
            ray.init(f"{OWN_ADDRESS}:6379", _node_ip_address=OWN_ADDRESS)
            wait_until(lambda: len(ray.nodes()) == 2)
            yield ray
        finally:
            ray.shutdown()
            os.killpg(head.pid, signal.SIGKILL)
            head.wait()


@pytest.fixture
def deploy(ray):
    from puna.ray import application
    from ray import serve

    serve.start(proxy_location="HeadOnly", http_options={"host": OWN_ADDRESS})

    def deploy(**settings):
        serve.run(application(TINY, flags=["-c", "4096"], **settings))
        return openai.OpenAI(base_url=f"{URL}/v1", api_key="none", max_retries=0, timeout=PATIENCE)

    yield deploy
    serve.delete("default")


def replicas():
    from ray import serve

    return serve.status().applications["default"].deployments["Model"].replica_states.get("RUNNING", 0)


def commands(name):
    """The running `puna NAME` commands, with their parents. The test's process namespace has no others."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (folder / "cmdline").read_text().split("\0")[3:4] == [name]:
                found[int(folder.name)] = int((folder / "stat").read_text().rsplit(")", 1)[1].split()[1])
    return found


def opening(number):
    return [{"role": "user", "content": f"Conversation {number} is about the grass that is there."}]


def expected_reply(messages):
    with Llama(TINY, n_threads=1) as llama:
        return llama.create_chat_completion(messages, **GREEDY)["choices"][0]["message"]["content"]


def chat(client, messages):
    raw = client.chat.completions.with_raw_response.create(model="any", messages=messages, **GREEDY)
    return raw.parse(), raw.headers["x-puna-replica"]


def test_two_nodes_serve_a_client_keep_conversations_together_and_outlive_a_replica(deploy):
    client = deploy(min_replicas=2, max_replicas=2, max_replicas_per_node=1)
    homes = set()
    for number in range(16):
        first, home = chat(client, opening(number))
        later = [*opening(number), {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "More"}]
        second, same = chat(client, later)
        assert same == home and second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 1
        homes.add(home)
    assert len(homes) == 2

    chunks = list(client.chat.completions.create(model="any", messages=opening(0), stream=True, **GREEDY))
    assert len(chunks) > 2 and "".join(c.choices[0].delta.content or "" for c in chunks) == expected_reply(opening(0))
    for number in range(4):
        first = client.responses.create(model="any", input=f"Number {number}", max_output_tokens=3)
        second = client.responses.create(model="any", input="More", previous_response_id=first.id, max_output_tokens=3)
        assert client.responses.retrieve(second.id).previous_response_id == first.id
    with pytest.raises(openai.BadRequestError, match="temperature"):
        client.chat.completions.create(model="any", messages=opening(0), temperature="warm")

    server, replica = commands("serve").popitem()
    os.kill(replica, signal.SIGKILL)
    for number in range(8):
        assert chat(client, opening(number))[0].choices[0].message.content == expected_reply(opening(number))
    wait_until(lambda: server not in commands("serve") and len(commands("serve")) == 2 and replicas() == 2)


def test_replicas_follow_the_load(deploy):
    timing = {"upscale_delay_s": 0, "downscale_delay_s": 1, "look_back_period_s": 2, "metrics_interval_s": 1}
    deploy(parallel=2, autoscaling_config={"min_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 1} | timing)
    assert replicas() == 1
    has_grown = []

    def keep_busy(number):
        while not has_grown:
            assert call(f"{URL}/completion", {"prompt": str(number), "n_predict": 3000, "ignore_eos": True})[0] == 200

    with ThreadPoolExecutor() as threads:
        users = [threads.submit(keep_busy, number) for number in range(4)]
        try:
            wait_until(lambda: replicas() == 2)
        finally:
            has_grown.append(True)
        [user.result() for user in users]
    wait_until(lambda: replicas() == 1)


def test_ray_places_and_restarts_the_workers_of_a_split_model(deploy):
    with pytest.raises(ValueError, match="workers run on the CPU"):
        deploy(workers=[{"CPU": 1, "GPU": 1}])
    client = deploy(max_replicas=1, workers=[{"CPU": 1}, {"CPU": 1}])
    reply, home = chat(client, opening(0))
    assert reply.choices[0].message.content == expected_reply(opening(0))
    workers = commands("worker")
    nodes = {os.readlink(f"/proc/{process}/ns/net") for process in workers | commands("serve")}
    assert len(nodes) == len(workers) == 2

    os.kill(next(iter(workers)), signal.SIGKILL)
    wait_until(lambda: len(commands("worker").keys() - workers.keys()) == 1)
    wait_until(lambda: call(f"{URL}/health")[0] == 200)
    again, same = chat(client, opening(0))
    assert (again.choices[0].message.content, same) == (reply.choices[0].message.content, home)


def test_a_bulk_job_loses_no_row_when_an_actor_is_killed(ray):
    from puna.ray import generate

    prompts = [f"Row {number} is" for number in range(600)]
    prompts[5], prompts[6] = None, "long " * 999
    rows = ray.data.from_items(
        [{"id": id, "prompt": prompt} for id, prompt in enumerate(prompts)], override_num_blocks=9
    )
    settings = {"seed": 3, "max_tokens": 120, "ignore_eos": True}
    found, is_killed = [], False
    for row in generate(rows, TINY, actors=2, load={"n_ctx": 256}, **settings).iter_rows():
        if not is_killed:
            actors = [
                actor for actor in ray._private.state.actors().values() if "_Generator" in actor["ActorClassName"]
            ]
            os.kill(next(actor["Pid"] for actor in actors if actor["State"] == "ALIVE"), signal.SIGKILL)
            is_killed = True
        found.append(row)
    found.sort(key=lambda row: row["id"])
    assert [row["id"] for row in found] == list(range(600))
    assert {row["id"] for row in found if row["error"]} == {5, 6} and "context" in found[6]["error"]
    with Llama(TINY, n_threads=1) as llama:
        for row in found[7::9]:
            assert row["reply"] == llama(row["prompt"], **settings)["choices"][0]["text"]


def test_bulk_embeddings_are_those_of_transformers(ray):
    from puna.ray import embed

    answers = json.loads((FIXTURES / "bert.hidden.json").read_text())
    rows = ray.data.from_items([{"text": text} for text in answers["texts"]])
    found = {row["text"]: row["embedding"] for row in embed(rows, FIXTURES / "bert", actors=1).take_all()}
    for text, expected in zip(answers["texts"], answers["embeddings"], strict=True):
        np.testing.assert_allclose(found[text], expected / np.linalg.norm(expected), atol=0.01)


def test_a_bulk_job_answers_chats(ray):
    from puna.ray import generate

    rows = ray.data.from_items([{"id": number, "prompt": opening(number)} for number in range(3)])
    for row in generate(rows, TINY, actors=1, chat_template_kwargs={"unused": 1}, **GREEDY).take_all():
        assert (row["reply"], row["error"]) == (expected_reply(opening(row["id"])), None)

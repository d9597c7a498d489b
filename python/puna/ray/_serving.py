"""A Ray Serve application: each replica is a `puna serve`, and a gateway sends a conversation to the same one."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

import aiohttp
import ray
from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from yarl import URL

from puna.ray import _affinity
from puna.ray._process import Process
from puna.ray._workers import Workers, threads_of

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
# As in `puna serve`.
_MOST_BODY_BYTES = 32 << 20
_ATTEMPTS = 3
# Time for Ray to restart a worker, before its replica is given up.
_GRACE_SECONDS = 120
# These describe one connection, and not the message.
_OWN_HEADERS = {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "expect", "date", "upgrade"}


class _Call(NamedTuple):
    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes


class _Head(NamedTuple):
    status: int
    headers: dict[str, str]


def _passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _OWN_HEADERS}


class _Replica:
    def __init__(self, words: list[str], bundles: list[dict[str, float]], worker_flags: list[str]) -> None:
        self._workers = Workers(bundles, worker_flags) if bundles else None
        split = ["--rpc", ",".join(self._workers.addresses)] if self._workers else []
        token = {"PUNA_RPC_TOKEN": self._workers.token} if self._workers else {}
        self._server = Process(["serve", *words, *split, "--host", "127.0.0.1", "--port", "0"], token)
        self._client: aiohttp.ClientSession | None = None
        self._was_healthy = time.monotonic()
        self._name = serve.get_replica_context().replica_id.unique_id

    async def __call__(self, call: _Call) -> AsyncIterator[_Head | bytes]:
        """Yields the reply's head, and then its body. Cancelling this hangs up, and so cancels the reply."""
        if self._client is None:
            connector = aiohttp.TCPConnector(limit=0)
            self._client = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=None))
        address = URL.build(scheme="http", host="127.0.0.1", port=self._server.port, path=call.path)
        address = address.with_query(call.query)
        async with self._client.request(call.method, address, headers=call.headers, data=call.body) as reply:
            yield _Head(reply.status, _passed_on(reply.headers) | {"x-puna-replica": self._name})
            async for chunk in reply.content.iter_any():
                yield chunk

    async def check_health(self) -> None:
        if not self._server.is_running():
            raise RuntimeError("puna serve has ended")
        if self._workers and await self._workers.have_moved():
            raise RuntimeError("a worker has moved to another node")
        # Ray may ask from another event loop than that of the requests.
        async with (
            aiohttp.ClientSession() as client,
            client.get(f"http://127.0.0.1:{self._server.port}/health") as reply,
        ):
            if reply.status != 503:
                self._was_healthy = time.monotonic()
            elif time.monotonic() - self._was_healthy > _GRACE_SECONDS:
                raise RuntimeError(await reply.text())

    def __del__(self) -> None:
        if hasattr(self, "_server"):
            self._server.stop()


def _refusal(status: int, message: str) -> Response:
    kind = "unavailable_error" if status == 503 else "invalid_request_error"
    body = json.dumps({"error": {"code": status, "message": message, "type": kind}})
    return Response(body, status, media_type="application/json")


class _Gateway:
    def __init__(self, replicas: DeploymentHandle[Any]) -> None:
        self._replicas = replicas.options(stream=True)

    async def __call__(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MOST_BODY_BYTES:
                return _refusal(413, f"the body is over {_MOST_BODY_BYTES >> 20} MiB; send less")
        path = "/" + request.scope["path"].removeprefix(request.scope.get("root_path", "")).lstrip("/")
        content = bytes(body)
        key = _affinity.key_of(path, content)
        stored_key = key if "/responses" in path else None
        if stored_key:
            path, content = _affinity.without_key(path, content, stored_key)
        headers = _passed_on(request.headers)
        # A replica does not know the gateway's name, and would take its own chat page for another site's.
        if headers.get("origin", "").partition("://")[2] == request.headers.get("host"):
            headers.pop("origin", None)
        call = _Call(request.method, path, request.url.query, headers, content)
        # Nothing has reached the client before the head, so a replica that dies by then can be replaced.
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(attempt / 2)
            reply: Any = (self._replicas.options(session_id=key) if key else self._replicas).remote(call)
            try:
                head = await anext(reply)
            except (ray.exceptions.RayActorError, ray.exceptions.RayTaskError):
                continue
            return StreamingResponse(_body(reply, stored_key), head.status, head.headers)
        return _refusal(503, "no replica answers; try again in a moment")


async def _body(reply: Any, stored_key: str | None) -> AsyncIterator[bytes]:
    rest = b""
    try:
        async for chunk in reply:
            if stored_key:
                lines, end, rest = (rest + chunk).rpartition(b"\n")
                chunk = _affinity.with_key(lines + end, stored_key)
            yield chunk
        if stored_key:
            yield _affinity.with_key(rest, stored_key)
    finally:
        reply.cancel()


def application(
    model: str | os.PathLike[str],
    *,
    flags: Sequence[str] = (),
    cpus: float = 1,
    parallel: int = 16,
    min_replicas: int = 1,
    max_replicas: int = 8,
    workers: Sequence[Mapping[str, float]] = (),
    worker_flags: Sequence[str] = (),
    **deployment: Any,
) -> serve.Application:
    """All of `puna serve`'s routes on replicas that come and go with the load. Give it to `ray.serve.run`.

    `model` is `owner/repo`, or a path that every node has. `flags` are those of `puna serve`. Each replica gets `cpus`
    and runs `parallel` requests at once. With `workers`, each replica is split over one worker for each of
    those bundles of resources, such as `{"CPU": 16, "memory": 60e9}`. Other keywords go to `ray.serve.deployment`.
    """
    if isinstance(flags, str) or isinstance(worker_flags, str):
        raise TypeError('flags are a list of words; write ["-c", "4096"]')
    if {word.strip("-").replace("_", "-") for word in (*flags, *worker_flags)} & {"log-disable", "quiet"}:
        raise ValueError("a replica learns from its log that puna is ready; leave out --log-disable")
    if not 0 <= min_replicas <= max_replicas or min(max_replicas, parallel) < 1:
        raise ValueError(
            "the counts are impossible; give 0 <= min_replicas <= max_replicas, and at least 1 of the others"
        )
    bundles = [dict(bundle) for bundle in workers]
    if any(bundle.get("GPU") for bundle in bundles):
        raise ValueError('workers run on the CPU; leave "GPU" out of their resources')
    words = [
        "--model",
        os.fspath(model),
        "--threads",
        str(threads_of(cpus)),
        "--parallel",
        str(parallel),
        "--device",
        "none",
    ]
    settings: dict[str, Any] = {
        "name": "Model",
        "ray_actor_options": {"num_cpus": cpus},
        # Some wait at the replica that has their prefix, before any spill to the next.
        "max_ongoing_requests": 2 * parallel,
        "autoscaling_config": {
            "min_replicas": min_replicas,
            "max_replicas": max_replicas,
            "target_ongoing_requests": max(1, parallel * 3 // 4),
        },
        "request_router_config": RequestRouterConfig(request_router_class=_ROUTER),
        "health_check_period_s": 2,
    }
    if bundles:
        settings |= {"placement_group_bundles": [{"CPU": cpus}, *bundles], "placement_group_strategy": "SPREAD"}
    replicas = serve.deployment(**settings | deployment)(_Replica).bind([*words, *flags], bundles, list(worker_flags))
    gateway = serve.deployment(name="Gateway", ray_actor_options={"num_cpus": 0}, max_ongoing_requests=4096)(_Gateway)
    return gateway.bind(replicas)


def build(arguments: Mapping[str, Any]) -> serve.Application:
    """The same for a Serve config file, whose `import_path` is `puna.ray:build` and whose `args` are the keywords."""
    return application(**arguments)

"""The routes of the Open Inference Protocol and `/metrics`, as a Starlette application."""

import contextlib
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import NoReturn, TypeVar

import prometheus_client
import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from clspool.engine.msgpack_format import Parts
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.engine.server import inference, ports
from clspool.engine.server.addresses import SILENT_PEER_SECONDS
from clspool.engine.server.metrics import registry_for
from clspool.engine.server.protocol import JobMessage, size_of, too_large
from clspool.engine.server.service import SHUTTING_DOWN, Service
from clspool.engine.streams.tickets import TicketChannel
from clspool.errors import BuildError, DeviceError, Error, InvalidJobError, JobTimeoutError, ServerError
from clspool.kernels.authoring.operator import Operator

T = TypeVar("T")

_JSON_LENGTH = "Inference-Header-Content-Length"
_JSON_SHARE = 16  # of a frame's limit, since Python's numbers take many times the bytes of their text
_HANDLED_ON_TRIO = 16 << 10  # more JSON than this is read or written on a thread
_CHUNK_BYTES = 1 << 20
_DISCARDING_SECONDS = 3
_STATUSES: dict[type[Exception], int] = {BuildError: 500, DeviceError: 500, ServerError: 503, JobTimeoutError: 504}


def make_app(service: Service) -> Starlette:
    routes = _Routes(service)
    table = [
        Route("/v2/health/live", routes.live),
        Route("/v2/health/ready", routes.ready),
        Route("/v2", routes.guarded(routes.server_metadata)),
        Route("/metrics", routes.guarded(routes.metrics)),
    ]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/1"):
        table += (
            Route(model, routes.guarded(routes.model_metadata)),
            Route(f"{model}/ready", routes.guarded(routes.model_ready)),
            Route(f"{model}/infer", routes.guarded(routes.infer), methods=["POST"]),
        )
    return Starlette(routes=table, exception_handlers=dict.fromkeys((HTTPException, Error, ClientDisconnect), _failure))


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = registry_for(service)
        self._requests = 0

    def guarded(self, route: Callable[[Request], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
        async def with_token(request: Request) -> Response:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            if not self._service.admits(token.strip() if scheme.lower() == "bearer" else None):
                raise HTTPException(401, "the bearer token is missing or wrong", {"WWW-Authenticate": "Bearer"})
            return await route(request)

        return with_token

    async def live(self, request: Request) -> Response:
        return JSONResponse({"live": True})

    async def ready(self, request: Request) -> Response:
        return JSONResponse({"ready": self._is_ready}, 200 if self._is_ready else 503)

    async def server_metadata(self, request: Request) -> Response:
        version = self._service.version
        return JSONResponse({"name": "clspool", "version": version, "extensions": ["binary_tensor_data"]})

    async def metrics(self, request: Request) -> Response:
        encode, media_type = prometheus_client.exposition.choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(self._registry), headers={"Content-Type": media_type})

    async def model_ready(self, request: Request) -> Response:
        name, _ = self._operator(request)
        return JSONResponse({"name": name, "ready": self._is_ready}, 200 if self._is_ready else 503)

    async def model_metadata(self, request: Request) -> Response:
        name, operator = self._operator(request)
        described = ports.describe(operator, self._service.latest.get(name))
        return JSONResponse({"name": name, "versions": ["1"], "platform": "clspool", **described})

    async def infer(self, request: Request) -> Response:
        name, operator = self._operator(request)
        with self._counted():
            async with _interrupted_by(self._shutdown):
                asked = await self._read(request)
            message = JobMessage(0, name, ports.in_order(name, operator, asked.inputs), asked.options)
            async with _interrupted_by(lambda: _disconnection(request)):
                result = await self._run(message)
            if result.error:
                status = next((code for kind, code in _STATUSES.items() if isinstance(result.error, kind)), 400)
                raise HTTPException(status, f"{type(result.error).__name__}: {result.error}")
            names = ports.output_names(operator, result.names, len(result.outputs))
            is_binary = all(asked.outputs.values()) if asked.outputs else asked.is_binary
            text, data = await _aside_if_large(
                0 if is_binary else sum(output.size for output in result.outputs),
                lambda: inference.write_response(name, asked, result, names, self._json_bytes),
            )
        return _InferenceResponse(text, data)

    @property
    def _is_ready(self) -> bool:
        service = self._service
        return not service.closing.is_set() and any(worker.healthy for worker in service.engine.statistics().workers)

    @property
    def _json_bytes(self) -> int:
        return max(self._service.limits.frame_bytes // _JSON_SHARE, _HANDLED_ON_TRIO)

    def _operator(self, request: Request) -> tuple[str, Operator]:
        try:
            return request.path_params["name"], self._service.operator(request.path_params["name"])
        except InvalidJobError as error:
            raise HTTPException(404, str(error)) from None

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        """One connection of HTTP/2 can carry many requests."""
        if self._requests >= self._service.limits.connections:
            raise HTTPException(503, f"the server has {self._requests} requests; raise its --max-connections")
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def _shutdown(self) -> NoReturn:
        await self._service.closing.wait()
        raise HTTPException(503, SHUTTING_DOWN)

    async def _run(self, message: JobMessage) -> Result:
        service, result = self._service, None
        job = service.receive(message.id, message.name, 0)
        try:
            async with service.engine.open_channels() as (jobs, results):
                result = service.send(TicketChannel(jobs), job, message) or await results.receive()
                return result
        finally:
            service.release(job, result)

    async def _read(self, request: Request) -> inference.Inference:
        stated, length = _number(request, "Content-Length"), _number(request, _JSON_LENGTH)
        self._check_sizes(stated or 0, length)
        body, chunks = bytearray(), request.stream()
        async with contextlib.aclosing(chunks):
            while (chunk := await _next_chunk(chunks)) is not None:
                self._check_sizes(len(body) + len(chunk), length)
                body += chunk
        request.state.is_read = True
        if (encoding := request.headers.get("Content-Encoding", "identity").lower()) != "identity":
            limit = self._service.limits.frame_bytes
            body = await trio.to_thread.run_sync(_decompressed, body, encoding, limit + 1)
            self._check_sizes(len(body), length)
        text = len(body) if length is None else length
        return await _aside_if_large(text, lambda: inference.read_request(body[:text], memoryview(body)[text:]))

    def _check_sizes(self, body_bytes: int, json_bytes: int | None) -> None:
        if body_bytes > self._service.limits.frame_bytes:
            raise HTTPException(413, too_large("the request", body_bytes, self._service.limits))
        if (body_bytes if json_bytes is None else json_bytes) > self._json_bytes:
            raise HTTPException(
                413, f"the request has over {self._json_bytes:,} bytes of JSON; send binary data, or raise --max-frame"
            )


class _InferenceResponse(Response):
    """Sent in chunks, so that a large tensor is never copied whole."""

    def __init__(self, text: bytes, data: Parts) -> None:
        self._parts = [text, *data]
        headers = {"Content-Length": str(size_of(self._parts))} | ({_JSON_LENGTH: str(len(text))} if data else {})
        super().__init__(headers=headers, media_type="application/octet-stream" if data else "application/json")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for part in self._parts:
            for start in range(0, len(part), _CHUNK_BYTES):
                chunk = bytes(part[start : start + _CHUNK_BYTES])
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


class _EarlyResponse(JSONResponse):
    """It discards the request's body for a while, since many clients read no answer until they have sent all."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with trio.move_on_after(_DISCARDING_SECONDS):
            while (await receive()).get("more_body"):
                pass
        await send({"type": "http.response.body"})


@contextlib.asynccontextmanager
async def _interrupted_by(watch: Callable[[], Awaitable[NoReturn]]) -> AsyncIterator[None]:
    async with open_plain_nursery() as nursery:
        nursery.start_soon(watch)
        yield
        nursery.cancel_scope.cancel()


async def _disconnection(request: Request) -> NoReturn:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


async def _next_chunk(chunks: AsyncIterator[bytes]) -> bytes | None:
    with trio.move_on_after(SILENT_PEER_SECONDS):
        return await anext(chunks, None)
    raise HTTPException(408, f"no more of the body came for {SILENT_PEER_SECONDS} s")


async def _aside_if_large(size: int, function: Callable[[], T]) -> T:
    return function() if size <= _HANDLED_ON_TRIO else await trio.to_thread.run_sync(function)


def _decompressed(body: bytearray, encoding: str, most_bytes: int) -> bytearray:
    if encoding not in ("gzip", "deflate"):
        raise HTTPException(415, "Content-Encoding must be gzip or deflate")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes either header
    with contextlib.suppress(zlib.error):
        if len(data := stream.decompress(body, most_bytes)) == most_bytes or stream.eof:
            return bytearray(data)
    raise HTTPException(400, f"the body is not whole and valid {encoding}")


def _number(request: Request, header: str) -> int | None:
    text = request.headers.get(header)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise HTTPException(400, f"{header} must be a number of bytes")
    return None if text is None else int(text)


async def _failure(request: Request, error: Exception) -> Response:
    status, message, headers = (
        (error.status_code, error.detail, error.headers) if isinstance(error, HTTPException) else (400, error, None)
    )
    is_early = request.method == "POST" and not hasattr(request.state, "is_read")
    return (_EarlyResponse if is_early else JSONResponse)(
        {"error": str(message).encode(errors="backslashreplace").decode()}, status, headers
    )

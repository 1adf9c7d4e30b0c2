"""The ASGI application: routes, authentication and limits."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import lru_cache
from secrets import compare_digest

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from lebert.files_lebert import InputError
from lebert.inference_lebert import Tagger

from .batching import RequestBatcher, encode_json
from .protocol import parse_request
from .settings import ServerSettings, is_loopback
from .word_lists import WordListReloader

POLL_INTERVAL_SECONDS = 0.5


class TaggingEndpoint:
    """Handles `POST /`."""

    def __init__(self, batcher: RequestBatcher, settings: ServerSettings) -> None:
        self.batcher, self.settings = batcher, settings
        self.open_request_count = 0

    async def handle_request(self, request: Request) -> Response:
        """Return the spans of the request's `inputs`, or raise `HTTPException`."""
        self._authorize_request(request)
        if self.open_request_count >= self.settings.max_open_requests:
            message = f"the server is at its limit of {self.settings.max_open_requests} open requests; retry later"
            raise HTTPException(503, message, {"Retry-After": "1"})
        self.open_request_count += 1
        try:
            status, body = await self.batcher.submit_request(parse_request(await self._read_body(request)))
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        finally:
            self.open_request_count -= 1
        return Response(body, status, media_type="application/json")

    def _authorize_request(self, request: Request) -> None:
        if self.settings.token:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not compare_digest(token.encode("latin-1"), self.settings.token.encode()):
                raise HTTPException(401, "the bearer token is missing or invalid", {"WWW-Authenticate": "Bearer"})
        elif not _is_loopback_header(request.headers.get("host", "")):
            # Prevents DNS rebinding.
            raise HTTPException(403, "a server without a bearer token accepts only a loopback Host header")

    async def _read_body(self, request: Request) -> bytes:
        limit, body = self.settings.max_body_bytes, bytearray()
        try:
            async with asyncio.timeout(self.settings.body_timeout_seconds):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise HTTPException(413, f"the body exceeds {limit:,} bytes; send several smaller requests")
        except TimeoutError, ClientDisconnect:
            raise HTTPException(408, "the request body is incomplete", {"Connection": "close"}) from None
        return bytes(body)


@lru_cache(16)
def _is_loopback_header(host_header: str) -> bool:
    host = host_header[1:].partition("]")[0] if host_header.startswith("[") else host_header.partition(":")[0]
    return is_loopback(host.lower())


def build_app(tagger: Tagger, settings: ServerSettings, reloader: WordListReloader) -> FastAPI:
    """Return an app with the routes `POST /` and `GET /health`. While it runs, it polls `reloader`."""
    executor = ThreadPoolExecutor(1, "lebert-inference")

    async def poll_word_lists() -> None:
        while reloader.paths:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            await asyncio.to_thread(reloader.poll_files)

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        with executor:
            polling_task = asyncio.create_task(poll_word_lists())
            yield
            polling_task.cancel()

    async def get_health(request: Request) -> Response:
        body = encode_json({"status": "ok", "words_current": reloader.is_current})
        return Response(body, media_type="application/json")

    app = FastAPI(openapi_url=None, lifespan=manage_lifespan, exception_handlers={HTTPException: _format_error})
    # Plain routes skip FastAPI's dependency injection and response encoding, which cost more than a small model.
    app.add_route("/", TaggingEndpoint(RequestBatcher(tagger, executor), settings).handle_request, ["POST"])
    app.add_route("/health", get_health, ["GET"])
    return app


async def _format_error(request: Request, error: HTTPException) -> Response:
    return Response(encode_json({"error": error.detail}), error.status_code, error.headers, "application/json")


def build_server(app: FastAPI) -> uvicorn.Server:
    """Return a server that finishes open requests on SIGTERM. It has no access log, because a URL can contain text."""
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False))

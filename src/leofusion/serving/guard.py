"""Decides whether a request is let in, before any of it is parsed."""

import asyncio
import hmac
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .refusals import Refusal

PUBLIC = ("/", "/page.js", "/page.css", "/health")
UPLOAD_SECONDS = 60
LOCAL_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    """A request counts against `max_queue` from its first byte, so memory is bounded by that times `max_bytes`.

    Args:
        local_names_only: Refuse any other `Host`, which is how a web page would reach a server on loopback.
    """

    def __init__(self, app: ASGIApp, key: str | None, max_bytes: int, max_queue: int, local_names_only: bool) -> None:
        self.app = app
        self.key = key
        self.max_bytes = max_bytes
        self.local_names_only = local_names_only
        self.room = max_queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        try:
            self._check_sender(scope["path"], headers)
            if scope["method"] == "POST":
                self._check_post(headers)
                await self._admit_post(scope, receive, send)
            else:
                await self.app(scope, receive, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)

    async def _admit_post(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.room -= 1
        try:
            body = await self._read(receive)
            if body is not None:
                await self.app(scope, _replaying(body, receive), send)
        finally:
            self.room += 1

    def _check_sender(self, path: str, headers: Headers) -> None:
        if self.local_names_only and not LOCAL_HOST.fullmatch(headers.get("host", "")):
            raise Refusal(403, "Without an API key, a server on loopback answers only to localhost and 127.0.0.1.")
        _, _, token = headers.get("authorization", "").partition(" ")
        given = token.strip().encode("latin-1")
        if self.key and path not in PUBLIC and not hmac.compare_digest(given, self.key.encode()):
            raise Refusal(401, "The API key is missing or wrong.", {"WWW-Authenticate": "Bearer"})

    def _check_post(self, headers: Headers) -> None:
        # A form on another site can post here, but not with this type.
        media_type, _, _ = headers.get("content-type", "").partition(";")
        if media_type.strip().lower() != "application/json":
            raise Refusal(415, "Send JSON, with the header Content-Type: application/json.")
        self._check_size(int(headers.get("content-length", 0)))
        if not self.room:
            raise Refusal(429, "The queue is full; try again shortly.", {"Retry-After": "2"})

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise Refusal(413, f"The request is larger than the limit of {self.max_bytes / 2**20:g} MiB.")

    async def _read(self, receive: Receive) -> bytes | None:
        """`None` if the client has left."""
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                while True:
                    message = await receive()
                    if message["type"] != "http.request":
                        return None
                    body += message.get("body", b"")
                    self._check_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise Refusal(408, f"The request took more than {UPLOAD_SECONDS} seconds to arrive.") from None


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay

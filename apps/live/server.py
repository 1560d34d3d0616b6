"""The aiohttp application that serves the page's files and the event stream."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from edgepose.apps.live.access import AccessPolicy
from edgepose.apps.live.messages import MessageBuffer, encode_message

STATIC_DIRECTORY = Path(__file__).parent / "static"
MAX_VIEWER_COUNT = 32
TICK_INTERVAL_S = 1 / 30
HEARTBEAT_INTERVAL_S = 2.0
WRITE_TIMEOUT_S = 20.0
# Small, so that a slow viewer skips frames instead of accumulating latency.
SEND_BUFFER_BYTES = 128 * 1024
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class EventServer:
    """Routes and handlers. Another thread ends the streams by setting `has_source_ended`, then `is_stopping`.

    Args:
        buffer: The source of the messages.
        access: Decides which requests are served.
    """

    def __init__(self, buffer: MessageBuffer, access: AccessPolicy) -> None:
        self._buffer, self._access = buffer, access
        self._viewer_count = 0
        self.has_source_ended = self.is_stopping = False
        self.app = web.Application(middlewares=[self._check_host_and_origin])
        self.app.on_response_prepare.append(self._add_headers)
        self.app.router.add_get("/", self._serve_file)
        self.app.router.add_get(r"/{name:page\.css|page\.js|connection\.js|draw\.js}", self._serve_file)
        self.app.router.add_get("/status", self._serve_status)
        self.app.router.add_get("/events", self._serve_events, allow_head=False)

    @web.middleware
    async def _check_host_and_origin(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not self._access.is_host_allowed(host):
            raise web.HTTPForbidden(text="unknown Host: use the board's address, or add its name with --allow-origin")
        if not self._access.is_origin_allowed(request.headers.get("Origin"), host):
            raise web.HTTPForbidden(text="unknown Origin: add it with --allow-origin")
        return await handler(request)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)
        if (origin := request.headers.get("Origin")) in self._access.origins:
            response.headers["Access-Control-Allow-Origin"] = origin

    def _require_token(self, request: web.Request) -> None:
        offered = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not self._access.is_token_valid(offered):
            raise web.HTTPUnauthorized(text="a valid token is required", headers={"WWW-Authenticate": "Bearer"})

    async def _serve_file(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(STATIC_DIRECTORY / request.match_info.get("name", "index.html"))

    async def _serve_status(self, request: web.Request) -> web.StreamResponse:
        self._require_token(request)
        return web.json_response({"version": 1, "viewers": self._viewer_count})

    async def _serve_events(self, request: web.Request) -> web.StreamResponse:
        self._require_token(request)
        transport = request.transport
        if self._viewer_count >= MAX_VIEWER_COUNT or transport is None:
            raise web.HTTPServiceUnavailable(text=f"the limit is {MAX_VIEWER_COUNT} viewers")
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self._viewer_count += 1
        try:
            with suppress(ConnectionError):
                await self._stream_messages(request, response)
        except asyncio.TimeoutError:
            transport.abort()
        finally:
            self._viewer_count -= 1
        return response

    async def _stream_messages(self, request: web.Request, response: web.StreamResponse) -> None:
        buffer, clock = self._buffer, asyncio.get_running_loop().time
        with_image, with_frames = request.query.get("video") == "1", request.query.get("frames") != "0"
        cursor = buffer.get_cursor(request.headers.get("Last-Event-ID") or request.query.get("after", ""))
        sent_result, sent_hello, sent_hand_skeleton, sent_end, sent_s = None, False, False, False, clock()
        await response.prepare(request)
        await response.write(b"retry: 1000\n\n" + buffer.encode_run())
        while True:
            # The flags are read before the buffer, so that the last result and events precede the end message.
            is_stopping, has_ended = self.is_stopping, self.has_source_ended
            tick_s, result, chunk = clock(), buffer.result, b""
            if result is not None and (not sent_hello or (result.hands and not sent_hand_skeleton)):
                chunk, sent_hello, sent_hand_skeleton = buffer.encode_hello(result, cursor), True, bool(result.hands)
            events, cursor = buffer.encode_events(cursor)
            chunk += events
            is_stale = False  # a client that connects while the camera is lost must not show its last frame as live
            if with_frames and result is not None and result is not sent_result:
                chunk += buffer.encode_frame(result, with_image)
                sent_result, is_stale = result, buffer.frame_age_s > HEARTBEAT_INTERVAL_S
            if has_ended != sent_end or is_stale or (not chunk and tick_s - sent_s > HEARTBEAT_INTERVAL_S):
                chunk, sent_end = chunk + encode_message("end" if has_ended else "waiting"), has_ended
            if chunk:
                await asyncio.wait_for(response.write(chunk), WRITE_TIMEOUT_S)
                sent_s = tick_s
            if is_stopping:
                return
            await asyncio.sleep(max(tick_s + TICK_INTERVAL_S - clock(), 0.002))

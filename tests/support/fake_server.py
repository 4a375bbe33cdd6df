"""Serves the fake of a metrics API on loopback or on the in-process wire, and connects to it."""

import contextlib
import http.server
import json
import random
import threading
import time
from urllib.parse import parse_qsl, urlsplit

import httpx

from autoscaler.drivers.kit import DriverState, Kit
from autoscaler.net.address import Route
from autoscaler.net.http import Client
from autoscaler.sim import wire
from autoscaler.tasks.sdk_threads import Threads


class FakeServer:
    """`answer(request)` returns a status, a body that is text or goes as JSON, and any headers."""

    def __init__(self, now=time.time):
        self.now, self.requests = now, []
        self.scripted = []
        """Answers to give first, whatever is asked."""

    def respond(self, request):
        self.requests.append(request)
        status, body, *headers = self.scripted.pop(0) if self.scripted else self.answer(request)
        return status, body if isinstance(body, str) else json.dumps(body), dict(*headers)

    async def handle(self, request):
        return wire.reply(*self.respond(request))

    @contextlib.contextmanager
    def on_loopback(self):
        """Yield its address. A request's `path` is then as it was sent, not decoded."""
        server = http.server.HTTPServer(("127.0.0.1", 0), _Handler)
        server.fake = self
        thread = threading.Thread(target=server.serve_forever, args=[0.005], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            server.server_close()
            thread.join()


class Quota:
    """So many requests in each period of the calendar."""

    def __init__(self, limit, period):
        self.limit, self.period, self._used, self._end = limit, period, 0, 0

    def take(self, now):
        """Return what is left, which is negative if the request is over, and the period's end."""
        if now >= self._end:
            self._used, self._end = 0, (int(now) // self.period + 1) * self.period
        self._used += 1
        return self.limit - self._used, self._end


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = tuple(parse_qsl(url.query, keep_blank_values=True))
        headers = httpx.Headers(self.headers.items())
        request = wire.Request(time.time(), "", self.command, url.path, query, headers, body, "")
        status, text, headers = self.server.fake.respond(request)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(text.encode())}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def driver_kit(pools=None, *, now=time.time, env=None):
    return Kit(
        name="test",
        client=lambda each: Client(pools, Route(address=each.address), each.headers),
        env=env or {},
        now=now,
        threads=Threads(),
        chance=random.Random(0),
        state=DriverState(),
    )


def values(found):
    return [[point.value for point in series.points] for series in found]

"""A proxy before Prometheus that delays every query, and hangs those that it is told to."""

import functools
import threading
import time
from collections import defaultdict
from urllib.parse import parse_qs

import httptools
import trio

from autoscaler.net.address import Address, Route
from autoscaler.net.connection_pools import Budget, Pools
from autoscaler.net.http import Client

_UPSTREAM = Budget("upstream", 16)


class _Request:
    def __init__(self):
        self.path, self.body, self.is_whole = "", b"", False

    def on_url(self, url):
        self.path += url.decode()

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.is_whole = True


class SlowProxy:
    def __init__(self, upstream, delay, parts_of=lambda query: [query]):
        """`parts_of` names what a request asks for. It hangs if any of those does."""
        self.delay, self.hangs, self._parts_of = delay, lambda part: False, parts_of
        self.answered = defaultdict(list)
        """By part, when each reply was sent to an agent that was still waiting for it."""
        self.open = self.most_open = 0
        self._upstream = Client(Pools(), Route(address=Address.parse(upstream)))
        self._listening = threading.Event()
        threading.Thread(target=trio.run, args=[self._run], daemon=True).start()
        self._listening.wait()

    async def _run(self):
        async with trio.open_nursery() as nursery:
            serve = functools.partial(trio.serve_tcp, self._serve, 0, host="127.0.0.1")
            (listener,) = await nursery.start(serve)
            self.address = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
            self._listening.set()

    async def _serve(self, stream):
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            async with trio.open_nursery() as nursery:
                parser = httptools.HttpRequestParser(request := _Request())
                async for data in stream:
                    parser.feed_data(data)
                    if request.is_whole:
                        nursery.start_soon(self._answer, stream, request)
                        parser = httptools.HttpRequestParser(request := _Request())
                nursery.cancel_scope.cancel()
        except* trio.BrokenResourceError:
            pass
        finally:
            self.open -= 1

    async def _answer(self, stream, request):
        form = {key: values[0] for key, values in parse_qs(request.body.decode()).items()}
        if any(map(self.hangs, parts := self._parts_of(form["query"]))):
            return
        await trio.sleep(self.delay)
        reply = await self._upstream.request("POST", request.path, _UPSTREAM, form=form)
        head = b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (reply.status, len(reply.body))
        await stream.send_all(head + reply.body)
        for part in parts:
            self.answered[part].append(time.time())

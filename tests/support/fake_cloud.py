"""What the fakes of the clouds' APIs share: a loopback server, one group, and scripted faults.

Faults name a call. All fakes have "describe", "resize" and "remove", and each lists its others.
"""

import contextlib
import http.server
import itertools
import math
import ssl
import threading
from collections import Counter, defaultdict
from urllib.parse import parse_qsl, urlsplit

from attrs import define, field, frozen

_BACKSTOP = 60


@frozen
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: str


@frozen
class Reply:
    status: int
    body: str
    headers: dict = field(factory=dict)


@define
class Machine:
    state: str
    """One of "wanted" (over quota), "booting", "running" and "leaving"."""
    weight: int = 1
    zone: str = ""
    shown: dict = field(factory=dict)
    """Fields, by the API's names, that replace the ones the fake would report."""


@define
class Hold:
    reached: threading.Event = field(factory=threading.Event)
    released: threading.Event = field(factory=threading.Event)


@define
class _Fault:
    times: float
    reply: Reply | None = None
    """Sent in place of carrying the request out."""
    lost: bool = False
    hold: Hold | None = None


class FakeCloud:
    """The callbacks run before the reply is sent, so they should not wait for a node to join."""

    culls_oldest = False
    zones = ("",)

    def __init__(self, size=0, on_launch=None, on_terminate=None):
        self.size = size
        self.instances = {}
        self.terminations = []
        """The instance of every request to terminate one, whatever the answer was."""
        self.culled = []
        """Instances that the cloud itself chose to end, to meet its size or to even its zones."""
        self.weight = 1
        """That of the instances that it launches from now on."""
        self.requests = []
        """Pairs of a call's name and its Request."""
        self.page_size = None
        self.slow = False
        """If set, instances stay "booting" and "leaving" until `settle`."""
        self.quota = math.inf
        self.exists = True
        self._on_launch, self._on_terminate = on_launch, on_terminate
        self._numbers = itertools.count(1)
        self._faults, self._holds = defaultdict(list), []
        self._lock, self._callbacks, self._crashes = threading.RLock(), [], []
        self._servers = []
        with self._changing():
            self._reconcile()
        self.address = self._listen()

    def close(self):
        """Raise whatever went wrong in the fake or in a callback."""
        for hold in self._holds:
            hold.released.set()
        for server, thread in self._servers:
            server.shutdown()
            server.server_close()
            thread.join()
        if self._crashes:
            raise self._crashes.pop()

    def received(self, call):
        return [request for name, request in list(self.requests) if name == call]

    def throttle(self, call, times=1):
        self.answer(call, self._throttled(), times)

    def deny(self, call, times=math.inf):
        self.answer(call, self._denied(), times)

    def fail(self, call, times=1):
        """Answer with a server error and do nothing."""
        self.answer(call, self._broken(), times)

    def answer(self, call, reply, times=1):
        self._faults[call].append(_Fault(times, reply=reply))

    def lose_reply(self, call, times=1):
        """Carry the request out, then cut the connection."""
        self._faults[call].append(_Fault(times, lost=True))

    def hold(self, call, reply=None):
        """Carry the next request out, or not if given a reply, and answer once it is released."""
        self._holds.append(hold := Hold())
        self._faults[call].append(_Fault(1, reply=reply, hold=hold))
        return hold

    def heal(self):
        self._faults.clear()

    def set_quota(self, instances):
        with self._changing():
            self.quota = math.inf if instances is None else instances
            self._reconcile()

    def settle(self):
        with self._changing():
            self._settle()
            self._reconcile()

    def serve(self, request):
        """The reply, or None to cut the connection."""
        with self._changing():
            call = self._name(request)
            self.requests.append((call, request))
            if call == "remove":
                self.terminations += self._doomed(request)
            fault = self._next_fault(call)
            reply = fault.reply or self._handle(call, request)
        if fault.hold:
            fault.hold.reached.set()
            fault.hold.released.wait(_BACKSTOP)
        return None if fault.lost else reply

    def _listen(self, tls=None):
        server = _Server(self)
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        thread = threading.Thread(target=server.serve_forever, args=[0.005], daemon=True)
        self._servers.append((server, thread))
        thread.start()
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    @contextlib.contextmanager
    def _changing(self):
        with self._lock:
            yield
            callbacks, self._callbacks = self._callbacks, []
        for callback, *arguments in callbacks:
            if callback:
                callback(*arguments)

    def _next_fault(self, call):
        fault = next((each for each in self._faults[call] if each.times > 0), _Fault(1))
        fault.times -= 1
        return fault

    def _page(self, items, token, most):
        start = int(token or 0)
        end = start + min(most, self.page_size or most)
        return items[start:end], str(end) if end < len(items) else None

    def _in(self, *states):
        return [key for key, each in self.instances.items() if each.state in states]

    def _reconcile(self):
        self._cull()
        capacity = self._by_zone()
        while capacity.total() < self.size and self._launches():
            self._want(zone := min(self.zones, key=capacity.__getitem__))
            capacity[zone] += self.weight
        self._launch()
        while self._rebalances() and self._move_one():
            pass
        if not self.slow:
            self._settle()

    def _by_zone(self):
        capacity = Counter()
        for key in self._in("wanted", "booting", "running"):
            capacity[self.instances[key].zone] += self.instances[key].weight
        return capacity

    def _cull(self):
        """End every instance that the size can do without."""
        members = self._in("running", "booting")[:: 1 if self.culls_oldest else -1]
        spare = self._by_zone().total() - self.size
        for key in self._in("wanted")[::-1] + members:
            if (machine := self.instances[key]).weight <= spare:
                spare -= machine.weight
                self.culled += [key] * (machine.state != "wanted")
                self._end(key)

    def _want(self, zone):
        key = self._in_zone(self._new_id(next(self._numbers)), zone)
        self.instances[key] = Machine("wanted", self.weight, zone)

    def _launch(self):
        room = self.quota - len(self._in("booting", "running"))
        for number, key in enumerate(self._in("wanted") if self._launches() else ()):
            if number < room:
                self.instances[key].state = "booting"
                self._callbacks.append((self._on_launch, key, self.meta(key)))
                self._note("launching", key)
            else:
                self._note("over quota", key)

    def _move_one(self):
        """Replace an instance of the fullest zone in the emptiest, if that makes them closer."""
        capacity, members = self._by_zone(), self._in("running", "booting")
        emptiest, *_, fullest = sorted(self.zones, key=capacity.__getitem__)
        gap = capacity[fullest] - capacity[emptiest]
        for key in members if len(members) < self.quota else ():
            machine = self.instances[key]
            if machine.zone == fullest and machine.weight == self.weight < gap:
                self._want(emptiest)
                self._launch()
                self.culled.append(key)
                self._end(key)
                return True
        return False

    def _launches(self):
        return True

    def _rebalances(self):
        return False

    def _in_zone(self, name, zone):
        """For a cloud whose IDs hold the zone."""
        return name

    def _end(self, key):
        if self.instances[key].state == "wanted":
            del self.instances[key]
        elif self.instances[key].state != "leaving":
            self.instances[key].state = "leaving"
            self._callbacks.append((self._on_terminate, key))
            self._note("terminating", key)

    def _settle(self):
        for key in self._in("booting", "leaving"):
            if self.instances[key].state == "booting":
                self.instances[key].state = "running"
            else:
                del self.instances[key]
            self._note("done", key)

    def _note(self, what, key):
        """For a fake that keeps a history."""


class _Server(http.server.ThreadingHTTPServer):
    daemon_threads = False
    request_queue_size = 128

    def __init__(self, cloud):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cloud = cloud


class _Handler(http.server.BaseHTTPRequestHandler):
    timeout = _BACKSTOP

    def handle(self):
        # An agent under test may be killed, or give up, at any point.
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_POST(self):
        url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(
            self.command, url.path, dict(parse_qsl(url.query)), headers, body.decode()
        )
        try:
            reply = self.server.cloud.serve(request)
        except Exception as error:
            self.server.cloud._crashes.append(error)
            return
        if reply is not None:
            self.send_response(reply.status)
            content = reply.body.encode()
            for name, value in (reply.headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def do_GET(self):
        self.do_POST()

    def do_PATCH(self):
        self.do_POST()

    def do_DELETE(self):
        self.do_POST()

    def log_message(self, *_):
        pass

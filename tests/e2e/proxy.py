"""A proxy for one agent's calls to Nomad. It notes them, and can hold or cut some."""

import contextlib
import http.client
import http.server
import threading
import time
from urllib.parse import urlsplit


class Proxy(http.server.ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.address = (
            urlsplit(upstream).netloc,
            f"http://127.0.0.1:{self.server_port}",
        )
        self.locks_are_cut = False
        self.before_scaling = lambda: None
        """A scale call is held until this returns."""
        self.calls = []
        """(began, ended, method, path) of each that was passed on."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def writes(self):
        return [call for call in list(self.calls) if call[2] == "PUT" and "/v1/var/" not in call[3]]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, began = self.server, time.monotonic()
        with contextlib.suppress(OSError, http.client.HTTPException):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if proxy.locks_are_cut and self.path.startswith("/v1/var"):
                return
            if self.command == "PUT" and urlsplit(self.path).path.endswith("/scale"):
                proxy.before_scaling()
            with contextlib.closing(http.client.HTTPConnection(proxy.upstream)) as nomad:
                nomad.request(self.command, self.path, body, dict(self.headers))
                reply = nomad.getresponse()
                content = reply.read()
            proxy.calls.append((began, time.monotonic(), self.command, self.path))
            self.send_response(reply.status)
            self.send_header("X-Nomad-Index", reply.headers.get("X-Nomad-Index", ""))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def do_PUT(self):
        self.do_GET()

    def do_DELETE(self):
        self.do_GET()

    def log_message(self, *_):
        pass

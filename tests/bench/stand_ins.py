"""Stand-ins for Nomad's clients, since no one machine runs ten thousand tasks.

They register with a real server over its RPC port, and report each allocation as running, or as
complete once it is stopped. They start nothing.
"""

import contextlib
import functools
import json
import queue
import socket
import ssl
import threading
import time
import uuid

import httpx
import msgpack

ALLOCATIONS_PER_NODE = 50
MEMORY_MB = 10
# The stand-ins send no heartbeats.
SERVER_SETTINGS = {"heartbeat_grace": "24h", "failover_heartbeat_ttl": "24h"}
_UNREPORTED = (
    '(DesiredStatus == "run" and ClientStatus == "pending")'
    ' or (DesiredStatus != "run" and ClientStatus != "complete")'
)


class StandIns:
    def __init__(self, nomad):
        self._nomad, self._nodes, self._news = nomad, [], queue.SimpleQueue()
        self._closed = False
        for job in (self._follow, self._report):
            threading.Thread(target=job, daemon=True).start()

    def make_room_for(self, allocations):
        while (len(self._nodes) - 1) * ALLOCATIONS_PER_NODE < allocations:
            self.add(a_node(f"stand-in-{len(self._nodes)}"))

    def add(self, node):
        self._call("Node.Register", {"Node": node})
        self._nodes.append(node)

    def catch_up(self):
        """Report what the event stream missed. Return how many allocations that was."""
        missed = self._nomad.call(
            "GET", "/v1/allocations", namespace="*", filter=_UNREPORTED, task_states="false"
        )
        for allocation in missed:
            self._news.put(allocation)
        return len(missed)

    def close(self):
        self._closed = True
        self._news.put(None)

    def _follow(self):
        params = {"topic": "Allocation", "namespace": "*"}
        while not self._closed:
            with (
                contextlib.suppress(httpx.HTTPError, RuntimeError, ValueError),
                self._nomad.http.stream("GET", "/v1/event/stream", params=params) as reply,
            ):
                for line in reply.iter_lines():
                    for event in json.loads(line).get("Events", ()):
                        self._news.put(event["Payload"]["Allocation"])
            time.sleep(0.5)

    def _report(self):
        while not self._closed:
            news = [self._news.get(), *(self._news.get() for _ in range(self._news.qsize()))]
            updates = {each["ID"]: _update(each) for each in news if each}
            if changed := [each for each in updates.values() if each]:
                with contextlib.suppress(OSError):  # The server is restarting.
                    token = self._nodes[0]["SecretID"]
                    self._call("Node.UpdateAlloc", {"Alloc": changed, "AuthToken": token})

    def _call(self, method, arguments):
        with self._connect() as connection:
            parts = ({"ServiceMethod": method, "Seq": 1}, {"Region": "global", **arguments})
            # The first byte chooses plain RPC, with no multiplexing.
            connection.sendall(b"\x01" + b"".join(map(msgpack.packb, parts)))
            with connection.makefile("rb", buffering=0) as file:
                header = next(msgpack.Unpacker(file), {"Error": "no answer"})
        if header["Error"]:
            raise OSError(f"{method}: {header['Error']}")

    def _connect(self):
        connection = socket.create_connection(("127.0.0.1", self._nomad.ports["rpc"]), 60)
        if not self._nomad.secure:
            return connection
        connection.sendall(b"\x04")  # This one chooses TLS.
        return self._as_a_client.wrap_socket(connection)

    @functools.cached_property
    def _as_a_client(self):
        directory = self._nomad.directory
        context = ssl.create_default_context(cafile=directory / "ca.pem")
        context.check_hostname = False
        context.load_cert_chain(directory / "client.pem", directory / "client-key.pem")
        return context


def a_node(name):
    return {
        "ID": str(uuid.uuid4()),
        "SecretID": str(uuid.uuid4()),
        "Name": name,
        "Datacenter": "dc1",
        "Status": "ready",
        "Attributes": {"kernel.name": "linux", "nomad.version": "1.11.0"},
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            "Cpu": {"CpuShares": 100_000, "TotalCpuCores": 1, "ReservableCpuCores": [0]},
            "Memory": {"MemoryMB": ALLOCATIONS_PER_NODE * MEMORY_MB},
            "Disk": {"DiskMB": 1_000_000},
            "NodeNetworks": [{"Mode": "host", "Device": "lo"}],
            "Networks": [{"Mode": "host", "Device": "lo", "IP": "127.0.0.1", "MBits": 1000}],
        },
    }


def _update(allocation):
    status = "running" if allocation["DesiredStatus"] == "run" else "complete"
    if allocation["ClientStatus"] in (status, "complete"):
        return None
    return {"ID": allocation["ID"], "NodeID": allocation["NodeID"], "ClientStatus": status}

"""Real Nomad and real Prometheus, on loopback."""

import functools
import http.server
import json
import re
import ssl
import subprocess
import threading
import uuid
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import trustme

from tests.e2e.processes import Process, eventually, free_port, program

SETTINGS = Path(__file__).with_name("nomad.hcl")


class Nomad:
    """A server, and on request a client. `secure` turns on mutual TLS."""

    def __init__(self, directory, *, acls=False, secure=False):
        self.binary, self.directory, self.secure = program("nomad"), directory, secure
        self.ports = {name: free_port() for name in ("http", "rpc", "serf")}
        self.address = f"{'https' if secure else 'http'}://127.0.0.1:{self.ports['http']}"
        self.acls, self.processes = acls, {}
        self.tls = self._issue_certificates() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.http = httpx.Client(base_url=self.address, verify=self.tls, timeout=30)

    def start_server(self, server=None, **settings):
        server = {"enabled": True, "bootstrap_expect": 1} | (server or {})
        self._start("server", {"ports": self.ports, "server": server} | settings)
        eventually(lambda: self.call("GET", "/v1/status/leader"))
        if self.acls and "X-Nomad-Token" not in self.http.headers:
            token = eventually(lambda: self.call("PUT", "/v1/acl/bootstrap"))
            self.http.headers["X-Nomad-Token"] = token["SecretID"]
        # A client that registers before there is a signing key backs off for a long time.
        eventually(lambda: self.call("GET", "/v1/operator/keyring/keys"))

    @functools.cached_property
    def version(self):
        build = self.call("GET", "/v1/agent/self")["member"]["Tags"]["build"]
        return tuple(map(int, re.findall(r"\d+", build)[:3]))

    def stop_server(self):
        self.processes.pop("server").close()

    def launch_client(self, name, **settings):
        client = {
            "enabled": True,
            "servers": [f"127.0.0.1:{self.ports['rpc']}"],
            "cpu_total_compute": 4000,
            "memory_total_mb": 4000,
        }
        self._start(
            name.rpartition("/")[2], {"ports": {"http": free_port()}, "client": client | settings}
        )

    def start_client(self, name="client", **settings):
        """Return its node's ID."""
        self.launch_client(name, **settings)

        def ready():
            nodes = self.call("GET", "/v1/nodes")
            return [n["ID"] for n in nodes if (n["Name"], n["Status"]) == (name, "ready")]

        return eventually(ready)[0]

    def stop_client(self, name):
        self.processes.pop(name.rpartition("/")[2]).close()

    def close(self):
        self.http.close()
        for process in self.processes.values():
            process.close()
        for mount in psutil.disk_partitions(all=True):
            if Path(mount.mountpoint).is_relative_to(self.directory):
                subprocess.run(["umount", "--lazy", mount.mountpoint], check=True)

    def call(self, method, path, body=None, **params):
        reply = self.http.request(method, path, json=body, params=params)
        if reply.is_error:
            raise httpx.HTTPError(f"{method} {path}: {reply.status_code} {reply.text}")
        return reply.json() if reply.content else None

    def run(self, jobspec, variables=""):
        job = self.call("PUT", "/v1/jobs/parse", {"JobHCL": jobspec, "Variables": variables})
        self.call("PUT", "/v1/jobs", {"Job": job})

    def group(self, job, namespace="default"):
        path = f"/v1/job/{quote(job, safe='')}/scale"
        return self.call("GET", path, namespace=namespace)["TaskGroups"]["app"]

    def settles_at(self, job, count, namespace="default"):
        def settled():
            group = self.group(job, namespace)
            deployment = self.call(
                "GET", f"/v1/job/{quote(job, safe='')}/deployment", namespace=namespace
            )
            done = deployment and deployment["Status"] == "successful"
            return done and (group["Desired"], group["Running"]) == (count, count)

        eventually(settled)

    def token(self, rules):
        name = str(uuid.uuid4())
        self.call("PUT", f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules})
        return self.call("PUT", "/v1/acl/token", {"Type": "client", "Policies": [name]})["SecretID"]

    def _start(self, role, config):
        config |= {
            "name": role,
            "data_dir": str(self.directory / role),
            "acl": {"enabled": self.acls},
        }
        if self.secure:
            config["tls"] = {
                **dict.fromkeys(
                    ("http", "rpc", "verify_server_hostname", "verify_https_client"), True
                ),
                "ca_file": str(self.directory / "ca.pem"),
                "cert_file": str(self.directory / f"{role}.pem"),
                "key_file": str(self.directory / f"{role}-key.pem"),
            }
        path = self.directory / f"{role}.json"
        path.write_text(json.dumps(config))
        arguments = [self.binary, "agent", "-config", SETTINGS, "-config", path]
        self.processes[role] = Process(arguments, self.directory / f"{role}.log")

    def _issue_certificates(self):
        ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        ca.cert_pem.write_to_path(self.directory / "ca.pem")
        for role in ("server", "client", "cli"):
            # No IP address among the names, so that the agent needs tls_server_name.
            certificate = ca.issue_cert(f"{role}.global.nomad")
            certificate.cert_chain_pems[0].write_to_path(self.directory / f"{role}.pem")
            certificate.private_key_pem.write_to_path(self.directory / f"{role}-key.pem")
        context.check_hostname = False
        ca.configure_trust(context)
        certificate.configure_cert(context)
        return context


def jobspec(name, scaling="", *, namespace="default", count=1, batch=False):
    update = 'update {\n health_check = "task_states"\n min_healthy_time = "100ms"\n}'
    return f"""
job "{name}" {{
  namespace = "{namespace}"
  type      = "{"batch" if batch else "service"}"
  group "app" {{
    count = {count}
    {"" if batch else update}
    ephemeral_disk {{ size = 10 }}
    {scaling}
    task "sleep" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sleep"
        args    = ["900"]
      }}
      resources {{
        cpu    = 10
        memory = 32
      }}
      logs {{
        max_files     = 1
        max_file_size = 1
      }}
    }}
  }}
}}
"""


class Prometheus:
    """Scrapes `gauges`, and the agent on `agent_port` if given. `settings` are its global ones."""

    def __init__(self, directory, agent_port, rules=None, gauges=None, *, secure=False, **settings):
        binary = program("prometheus")
        self.gauges = gauges = {} if gauges is None else gauges

        class Exporter(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write("".join(f"{k} {v}\n" for k, v in list(gauges.items())).encode())

            def log_message(self, *_):
                pass

        self._exporter = http.server.HTTPServer(("127.0.0.1", 0), Exporter)
        threading.Thread(target=self._exporter.serve_forever, daemon=True).start()
        scrapes = [
            {
                "job_name": "load",
                "static_configs": [{"targets": [f"127.0.0.1:{self._exporter.server_port}"]}],
            },
            {
                "job_name": "agent",
                "metrics_path": "/v1/metrics",
                "params": {"format": ["prometheus"]},
                "static_configs": [{"targets": [f"127.0.0.1:{agent_port}"]}],
            },
        ][: 2 if agent_port else 1]
        config = directory / "prometheus.yml"
        often = {"scrape_interval": "1s", "evaluation_interval": "1s"} | settings
        files = [str(rules)] if rules else []
        config.write_text(
            json.dumps({"global": often, "scrape_configs": scrapes, "rule_files": files})
        )
        listen = f"127.0.0.1:{free_port()}"
        self.address = f"{'https' if secure else 'http'}://{listen}"
        arguments = [
            f"--config.file={config}",
            f"--web.listen-address={listen}",
            f"--storage.tsdb.path={directory}/tsdb",
        ]
        if secure:
            arguments.append(f"--web.config.file={self._issue_certificate(directory)}")
        self.process = Process([binary, *arguments], directory / "prometheus.log")

    @staticmethod
    def _issue_certificate(directory):
        """Return the file of settings that names it."""
        ca, both, path = trustme.CA(), directory / "prometheus.pem", directory / "web.yml"
        ca.cert_pem.write_to_path(directory / "prometheus-ca.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
        files = dict.fromkeys(("cert_file", "key_file"), str(both))
        path.write_text(json.dumps({"tls_server_config": files}))
        return path

    def query(self, text):
        reply = httpx.get(f"{self.address}/api/v1/query", params={"query": text})
        return reply.raise_for_status().json()["data"]["result"]

    def alerts(self):
        return (
            httpx.get(f"{self.address}/api/v1/alerts").raise_for_status().json()["data"]["alerts"]
        )

    def close(self):
        self.process.close()
        self._exporter.shutdown()
        self._exporter.server_close()

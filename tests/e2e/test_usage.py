"""`nomad-apm` on real allocations. None reserves cores, which would disturb other clients."""

import json

import httpx
import pytest

from tests.e2e.processes import eventually

LOGS = "logs {\nmax_files = 1\nmax_file_size = 1\n}"
SIDECAR = 'lifecycle {\nhook = "prestart"\nsidecar = true\n}'
IDLE = "exec sleep 900"


def task(name, script=IDLE, more="", memory=32):
    return f"""task "{name}" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      resources {{
        cpu    = 10
        memory = {memory}
      }}
      {LOGS}
      {more}
    }}"""


def job(name, count, *tasks):
    body = "\n".join(tasks)
    return f"""job "{name}" {{
      group "app" {{
        count = {count}
        update {{ max_parallel = 0 }}
        restart {{ delay = "10m" }}
        ephemeral_disk {{ size = 10 }}
        {body}
      }}
    }}"""

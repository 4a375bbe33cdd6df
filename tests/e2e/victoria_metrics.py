"""A real VictoriaMetrics, which is given its samples."""

import httpx

from tests.e2e.processes import Process, eventually, free_port, program


class VictoriaMetrics:
    def __init__(self, directory):
        listen = f"127.0.0.1:{free_port()}"
        flags = [f"-httpListenAddr={listen}", f"-storageDataPath={directory}/data"]
        flags.append("-retentionPeriod=100y")
        self.address = f"http://{listen}"
        self.process = Process([program("victoria-metrics"), *flags], directory / "server.log")

    def write(self, series, times):
        self._import(f"{series} {time}000\n" for time in times)

    def backfill(self, series):
        """It takes what `write_block` does, and returns when all of it can be read."""
        self._import(
            f"{_name(labels)} {value_at(time)} {time}000\n"
            for labels, times, value_at in series
            for time in times
        )

        def is_complete():
            httpx.get(f"{self.address}/internal/force_flush").raise_for_status()
            everything = {"match[]": '{__name__!=""}', "start": 1}
            reply = httpx.get(f"{self.address}/api/v1/export", params=everything)
            return len(reply.raise_for_status().text.splitlines()) >= len(series)

        eventually(is_complete)

    def close(self):
        self.process.close()

    def _import(self, lines):
        url, content = f"{self.address}/api/v1/import/prometheus", "".join(lines)
        eventually(lambda: httpx.post(url, content=content).raise_for_status())


def _name(labels):
    escaped = {k: v.replace("\\", "\\\\").replace('"', '\\"') for k, v in labels.items()}
    name = escaped.pop("__name__")
    return name + "{" + ",".join(f'{k}="{v}"' for k, v in escaped.items()) + "}"

"""A fake of Instana's `getInfrastructureMetrics`. It is not Instana, and it filters nothing.

It follows Instana's OpenAPI specification, including the section on rate limiting.
"""

from tests.support.fake_server import FakeServer, Quota

TOKEN = "dummy-instana-token"
_FIELDS = {"metrics", "plugin", "query", "rollup", "snapshotIds", "timeFrame"}


class FakeInstana(FakeServer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.snapshots = {}
        """For each snapshot and metric, values. They are a rollup apart, up to the window's end."""
        self.quota = Quota(5000, 3600)

    def answer(self, request):
        if (request.method, request.path) != ("POST", "/api/infrastructure-monitoring/metrics"):
            return 404, {"errors": ["Not found"]}
        if request.headers.get("Authorization") != f"apiToken {TOKEN}":
            return 401, {"errors": ["Unauthorized request"]}
        left, end = self.quota.take(self.now())
        headers = {
            "X-RateLimit-Limit": str(self.quota.limit),
            "X-RateLimit-Remaining": str(max(left, 0)),
            "X-RateLimit-Reset": str(end),
        }
        if left < 0:
            return 429, "", headers
        if request.headers.get("Content-Type") != "application/json":
            return 415, ""
        if not _is_valid(body := request.json()):
            return 422, {"errors": ["The request does not fit GetCombinedMetrics"]}, headers
        step = 1000 * body.get("rollup", 1)
        to = body["timeFrame"]["to"]
        items = [
            {
                "snapshotId": snapshot,
                "plugin": body["plugin"],
                "metrics": {
                    name: [[to - step * n, v] for n, v in enumerate(held.get(name, [])[::-1])][::-1]
                    for name in body["metrics"]
                },
            }
            for snapshot, held in self.snapshots.items()
            if snapshot in body.get("snapshotIds", self.snapshots)
        ]
        return 200, {"items": items}, headers


def _is_valid(body):
    return (
        {"metrics", "plugin"} <= body.keys() <= _FIELDS
        and 1 <= len(body["metrics"]) <= 5
        and 1 <= len(body.get("snapshotIds", [""])) <= 30
        and body.get("rollup", 1) in (1, 5, 60, 300, 3600)
        and all(type(value) is int for value in body["timeFrame"].values())
    )

"""A fake of Datadog's `QueryMetrics`. It is not Datadog, and it evaluates no query.

It follows the v1 OpenAPI specification, and the headers on the "Rate Limits" page of the API docs.
"""

import math

from tests.support.fake_server import FakeServer, Quota

API_KEY, APP_KEY = "dummy-datadog-api-key", "dummy-datadog-app-key"


class FakeDatadog(FakeServer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.series = {}
        """For each query, lists of values. They are 10 s apart, and end with the window."""
        self.rates = {}
        """For each query, a steady count a second that is summed over each minute."""
        self.quota = Quota(100_000, 3600)

    def answer(self, request):
        if (request.method, request.path) != ("GET", "/api/v1/query"):
            return 404, {"errors": ["Not found"]}
        keys = request.headers.get("DD-API-KEY"), request.headers.get("DD-APPLICATION-KEY")
        if keys != (API_KEY, APP_KEY):
            return 403, {"errors": ["Forbidden"]}
        left, end = self.quota.take(self.now())
        headers = {
            "X-RateLimit-Limit": str(self.quota.limit),
            "X-RateLimit-Period": str(self.quota.period),
            "X-RateLimit-Remaining": str(max(left, 0)),
            "X-RateLimit-Reset": str(math.floor(end - self.now())),
        }
        if left < 0:
            return 429, {"errors": ["Too many requests"]}, headers
        start, to, query = (request.params.get(name, "") for name in ("from", "to", "query"))
        if not (start.isdigit() and to.isdigit() and query):
            return 400, {"errors": ["Bad Request"]}, headers
        series = [
            {"pointlist": [[(int(to) - 10 * n) * 1e3, v] for n, v in enumerate(each[::-1])][::-1]}
            for each in self.series.get(query, ())
        ]
        if query in self.rates:
            series = [self._summed(self.rates[query], int(start), int(to))]
        body = {"status": "ok", "res_type": "time_series", "query": query, "series": series}
        return 200, body, headers

    def _summed(self, rate, start, to):
        """Rollups lie on the clock's minutes, and the range cuts the first and the last."""
        minutes = range(start - start % 60, to, 60)
        points = [[at * 1e3, rate * (min(at + 60, to) - max(at, start))] for at in minutes]
        return {"pointlist": points, "interval": 60}

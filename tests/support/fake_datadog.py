"""A fake of Datadog's `QueryMetrics`. It is not Datadog, and it evaluates no query.

It follows the v1 OpenAPI specification, and the headers on the "Rate Limits" page of the API docs.
For several queries in a request, it does what Datadog's Cluster Agent expects: commas separate
them, each series has a `query_index`, and nulls pad all series to the same times.
"""

import math

import trio

from tests.support.fake_server import FakeServer, Quota

API_KEY, APP_KEY = "dummy-datadog-api-key", "dummy-datadog-app-key"


class FakeDatadog(FakeServer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.series = {}
        """For each query, lists of values. They are 10 s apart, and end with the window."""
        self.rates = {}
        """For each query, a steady count a second that is summed over each minute."""
        self.broken = set()
        """Queries that fail any request that holds them."""
        self.seconds = {}
        """For each query, how long it holds up a request on the wire."""
        self.tamper = lambda series: series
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
        body = {"status": "ok", "res_type": "time_series", "query": query, "message": ""}
        texts = [query] if query in self.series else split(query)
        if self.broken.intersection(texts):
            return (
                200,
                body | {"status": "error", "error": "Rule parse error", "series": []},
                headers,
            )
        series = [
            each | {"query_index": index, "expression": f"{text} #{number}"}
            for index, text in enumerate(texts)
            for number, each in enumerate(self._series(text, int(start), int(to)))
        ]
        return 200, body | {"series": self.tamper(_padded(series))}, headers

    async def handle(self, request):
        reply = await super().handle(request)
        texts = split(request.params.get("query", ""))
        await trio.sleep(max(self.seconds.get(text, 0) for text in texts))
        return reply

    def _series(self, text, start, to):
        if text in self.rates:
            return [self._summed(self.rates[text], start, to)]
        return [
            {"pointlist": [[(to - 10 * n) * 1e3, v] for n, v in enumerate(each[::-1])][::-1]}
            for each in self.series.get(text, ())
        ]

    def _summed(self, rate, start, to):
        """Rollups lie on the clock's minutes, and the range cuts the first and the last."""
        minutes = range(start - start % 60, to, 60)
        points = [[at * 1e3, rate * (min(at + 60, to) - max(at, start))] for at in minutes]
        return {"pointlist": points, "interval": 60}


def split(query):
    """At each comma outside brackets."""
    texts, depth = [""], 0
    for character in query:
        depth += (character in "({[") - (character in ")}]")
        if character == "," and depth <= 0:
            texts.append("")
        else:
            texts[-1] += character
    return texts


def _padded(series):
    times = sorted({time for each in series for time, _ in each["pointlist"]})
    values = [dict(each["pointlist"]) for each in series]
    return [
        each | {"pointlist": [[time, own.get(time)] for time in times]}
        for each, own in zip(series, values, strict=True)
    ]

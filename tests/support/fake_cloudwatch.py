"""A fake of CloudWatch's `GetMetricData`. It is not AWS, and it evaluates no expression.

It follows botocore's service model, in the JSON protocol. It checks which key a request names, but
not the signature.
"""

import re

from tests.support.fake_aws import KEY_ID, signer
from tests.support.fake_server import FakeServer


def error(status, code, message):
    kind = "Sender" if status < 500 else "Receiver"
    return status, {"__type": code, "message": message}, {"x-amzn-query-error": f"{code};{kind}"}


class FakeCloudWatch(FakeServer):
    def __init__(self):
        super().__init__()
        self.series = {}
        """For each expression, pairs of a label and values. They end with the window."""
        self.page_size = 100_800
        self.most_metrics = 500
        """In one request. The rest are left out, with a message about the whole request."""
        self.overrides = {}
        """For each expression, fields of its results such as `StatusCode`."""
        self.key_id = KEY_ID

    def answer(self, request):
        if request.headers.get("X-Amz-Target") != "GraniteServiceVersion20100801.GetMetricData":
            return error(400, "InvalidAction", "The action is not valid")
        if signer(request)[0] != self.key_id:
            return error(403, "InvalidClientTokenId", "The security token is invalid")
        body = request.json()
        queries = body["MetricDataQueries"]
        if fault := self._fault(queries):
            return error(400, "ValidationError", fault)
        first = int(body.get("NextToken", 0))
        last, passed, results = first + self.page_size, 0, []
        found = [(query, *each) for query in queries for each in self.series[query["Expression"]]]
        for query, label, values in found[: self.most_metrics]:
            points = [
                (body["EndTime"] - query["Period"] * (back + 1), value)
                for back, value in enumerate(reversed(values))
            ]
            if body.get("ScanBy") == "TimestampAscending":
                points.reverse()
            page = points[max(first - passed, 0) : max(last - passed, 0)]
            passed += len(points)
            results.append(
                {
                    "Id": query["Id"],
                    "Label": label,
                    "Timestamps": [time for time, _ in page],
                    "Values": [value for _, value in page],
                    "StatusCode": "PartialData" if passed > last else "Complete",
                }
                | self.overrides.get(query["Expression"], {})
            )
        more = {"NextToken": str(last)} if passed > last else {}
        exceeded = {"Code": "MaxMetricsExceeded", "Value": "Maximum number of metrics exceeded"}
        messages = [exceeded] if len(found) > self.most_metrics else []
        return 200, {"MetricDataResults": results, "Messages": messages} | more

    def _fault(self, queries):
        ids, texts = ([query[key] for query in queries] for key in ("Id", "Expression"))
        if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[a-z]\w*", each) for each in ids):
            return "The values for parameter id are not valid"
        if len(queries) > 500 or sum(text.startswith("SELECT") for text in texts) > 1:
            return "Maximum number of queries exceeded"
        unknown = (query["Id"] for query in queries if query["Expression"] not in self.series)
        return next((f"Error in expression '{each}'" for each in unknown), "")

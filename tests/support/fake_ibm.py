"""A fake of IBM Cloud's instance groups, written from the VPC API's reference as the `ibm-vpc`
SDK carries it, and from IBM's docs on auto scale.

It is not IBM Cloud. A lower count deletes the oldest instances, as the docs say. Such a request is
the call "remove": the oldest is its termination, and any further one is culled. A launch that
failed is not tried again, until the count changes.
Its further calls are "memberships", "managers" and "token".
"""

import json
import re
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from tests.support.fake_cloud import FakeCloud, Reply

_STATES = {"booting": "pending", "running": "healthy", "leaving": "deleting"}


def result(content, status=200):
    return Reply(status, json.dumps(content), {"Content-Type": "application/json"})


def error(status, code, message="scripted"):
    return result({"errors": [{"code": code, "message": message}], "trace": "0"}, status)


class FakeIbm(FakeCloud):
    id, api_key = f"r006-{uuid.UUID(int=1)}", "dummy-secret"
    culls_oldest = True

    def __init__(self, size=0, on_launch=None, on_terminate=None):
        self.shown = {}
        """Further fields of the group, by the API's names."""
        self.managers = []
        self._gave_up_on = None
        self.api_keys = {self.api_key}
        self.tokens = {}
        """The key that each valid token was given for."""
        super().__init__(size, on_launch, on_terminate)

    def agent_config(self):
        return {"api_key": self.api_key, "endpoint": self.address, "iam_endpoint": self.address}

    def policy_config(self):
        return {"instance_group_id": self.id}

    def env(self):
        return {}

    def meta(self, instance_id):
        return {"unique.platform.ibm.instance-id": instance_id}

    def host_name(self, instance_id):
        return f"workers-{instance_id[-4:]}"

    def _new_id(self, number):
        return f"0717_{uuid.UUID(int=number)}"

    def _launches(self):
        return self._gave_up_on != self.size

    def _note(self, what, key):
        if what == "over quota":
            self._gave_up_on = self.size

    def _throttled(self):
        return error(429, "too_many_requests", "Too many requests")

    def _denied(self):
        return error(403, "not_authorized", "The provided token is not authorized for this action")

    def _broken(self):
        return error(500, "internal_error", "An internal error occurred.")

    def _name(self, request):
        if request.method == "GET":
            last = request.path.rpartition("/")[2]
            return last if last in ("memberships", "managers") else "describe"
        if request.method == "PATCH":
            return "remove" if _count(request) < len(self._in("booting", "running")) else "resize"
        return {"POST": "token"}[request.method]

    def _doomed(self, request):
        return self._in("booting", "running")[:1]

    def _handle(self, call, request):
        if call == "token":
            return self._token(request)
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return error(401, "not_authenticated", "The token is not valid.")
        if request.query.get("generation") != "2" or "version" not in request.query:
            return error(400, "missing_version")
        if not (self.exists and re.match(rf"/v1/instance_groups/{self.id}(/|$)", request.path)):
            return error(404, "not_found", "The instance group was not found.")
        return getattr(self, f"_{call}")(request)

    def _token(self, request):
        key = dict(parse_qsl(request.body))["apikey"]
        if request.path != "/identity/token" or key not in self.api_keys:
            message = f"Provided API key could not be found: {key}"
            return result({"errorCode": "BXNIM0415E", "errorMessage": message}, 400)
        self.tokens[token := f"dummy-token-{uuid.uuid4()}"] = key
        return result({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    def _describe(self, _):
        whole = len(self._in("running")) == len(self.instances) == self.size
        group = {
            "id": self.id,
            "name": "workers",
            "membership_count": self.size,
            "status": "healthy" if whole else "unhealthy" if self._in("wanted") else "scaling",
            "lifecycle_state": "stable",
            "lifecycle_reasons": [],
            "managers": [{"name": each["name"]} for each in self.managers],
        }
        return result(group | self.shown)

    def _memberships(self, request):
        members = [
            {
                "id": key.replace("0717_", "r006-"),
                "created_at": _created_at(key),
                "status": _STATES[machine.state],
                "delete_instance_on_membership_delete": True,
                "instance": {"id": key, "name": self.host_name(key)},
            }
            | machine.shown
            # No order is promised.
            for key, machine in reversed(self.instances.items())
            if machine.state != "wanted"
        ]
        return self._listed(request, "memberships", members)

    def _managers(self, request):
        return self._listed(request, "managers", self.managers)

    def _listed(self, request, kind, items):
        page, token = self._page(items, request.query.get("start"), int(request.query["limit"]))
        link = {"next": {"href": f"{self.address}{request.path}?start={token}"}} if token else {}
        return result({kind: page, "total_count": len(items), **link})

    def _resize(self, request):
        if _count(request) > (50 if "load_balancer_pool" in self.shown else 1000):
            return error(400, "bad_field", "The membership count is too large.")
        if _count(request) != self.size:
            self.size, self._gave_up_on = _count(request), None
        self._reconcile()
        return self._describe(request)

    def _remove(self, request):
        self._end(*self._doomed(request))
        return self._resize(request)


def _count(request):
    return json.loads(request.body)["membership_count"]


def _created_at(key):
    seconds = 1_700_000_000 + uuid.UUID(key.partition("_")[2]).int
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")

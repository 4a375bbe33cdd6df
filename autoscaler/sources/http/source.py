"""The `http` source: a number from any endpoint that answers a GET in JSON.

Its errors never quote a reply, since a job's author may have chosen what was fetched.
"""

from collections.abc import Sequence
from functools import partial

from attrs import frozen

from autoscaler.drivers.kit import Kit
from autoscaler.net.http import Reply
from autoscaler.sdk import Config, PluginError, Point, Query, Series
from autoscaler.sources.endpoint import Endpoint
from autoscaler.sources.http.selecting import TooCostly, kind_of, select
from autoscaler.sources.http.settings import Selection, Settings, parse, parse_query
from autoscaler.sources.values import MOST_SERIES, about, number
from autoscaler.tasks.sdk_threads import Threads

_STEPS_IN_THE_LOOP = 2_000
_STEPS = 500_000


@frozen
class Http:
    settings: Settings
    endpoint: Endpoint
    threads: Threads

    async def query(self, query: Query) -> Sequence[Series]:
        selection = parse_query(query.text)
        self._check_allowed(selection)
        path = selection.path or self.settings.own_path
        reply = await self.endpoint.request(path, selection.params, about=about(query))
        found = await self._select(query, selection, _document(reply))
        missing = "the server answered 206 Partial Content" if reply.status == 206 else ""
        return [Series(points=(Point(query.end, n),), missing=missing) for n in _numbers(found)]

    def _check_allowed(self, selection: Selection) -> None:
        if selection.path and not self.settings.allow_paths:
            raise PluginError("the query has a path, and the source does not set allow_paths")
        for name, _ in selection.params:
            if name not in self.settings.allow_params:
                raise PluginError(
                    f"the parameter {name[:40]!r} is not in the source's allow_params"
                )

    async def _select(self, query: Query, selection: Selection, document: object) -> object:
        try:
            return select(selection.expression, document, _STEPS_IN_THE_LOOP)
        except TooCostly:
            pass
        # Costly queries share one thread, so that they hold up only each other.
        work = partial(select, selection.expression, document, _STEPS)
        return await self.threads.readers("costly http queries", 1).run(work, about=about(query))


def connect(config: Config, kit: Kit) -> Http:
    settings = parse(config)
    return Http(settings, Endpoint.open("the server", settings.server, kit), kit.threads)


def _document(reply: Reply) -> object:
    if not 200 <= reply.status < 300:
        raise PluginError(reply.describe_status())
    try:
        return reply.json()
    except PluginError:
        raise PluginError(f"{reply.sender} did not answer in JSON") from None


def _numbers(found: object) -> list[float]:
    values = found if isinstance(found, list) else [found]
    if len(values) > MOST_SERIES:
        raise PluginError(f"the query selects {len(values)} values; aggregate them into one")
    numbers = []
    for value in values:
        if (parsed := number(value)) is not None:
            numbers.append(parsed)
        elif value is not None:
            raise PluginError(f"the query selects {kind_of(value)}, not a number")
    return numbers

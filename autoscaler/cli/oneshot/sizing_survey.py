"""Finds Nomad, Prometheus and the nodes' prices for `rightsize`, with no agent running."""

import contextlib
from collections.abc import Callable, Iterator

from attrs import evolve

from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded
from autoscaler.cli.oneshot.loading import load_once
from autoscaler.config.catalog import Catalog
from autoscaler.config.layers import Setting
from autoscaler.config.node_groups import GroupSettings
from autoscaler.config.problems import Place, suggest
from autoscaler.decide.settings import BadSetting
from autoscaler.events.redaction import Redactor
from autoscaler.rightsize.savings import Price
from autoscaler.rightsize.survey import Request, survey
from autoscaler.rightsize.views import Findings
from autoscaler.sdk import PluginError
from autoscaler.sources.prometheus.api import QueryApi
from autoscaler.sources.prometheus.source import Prometheus

OF_THE_FLAG = "-prometheus"
"""The name of the apm that the flag stands for."""


def with_prometheus(inputs: Inputs, address: str) -> Inputs:
    """As an apm block, so that the address is checked and its password masked as any other."""
    apm, place = ("apm", OF_THE_FLAG), Place("command line")
    block = {(*apm, "driver"): "prometheus", (*apm, "config", "address"): address}
    return evolve(inputs, flags=inputs.flags | {k: Setting(v, place) for k, v in block.items()})


async def find(
    request: Request,
    source: str | None,
    inputs: Inputs,
    host: Host,
    redact: Redactor,
    progress: Callable[[float], None],
) -> Findings:
    """The config fills the request in. `redact` learns what it has to hide."""
    async with load_once(inputs, host, redact) as (loaded, _):
        nomad, settings = loaded.config.nomad, loaded.config.dynamic_application_sizing
        request = evolve(
            request,
            namespaces=nomad.namespaces if nomad.namespace else ("*",),
            settings=settings,
            prices=(*request.prices, *_prices(loaded)),
        )
        found = await survey(request, loaded.nomad, _choose(source, loaded), host.now(), progress)
    return evolve(found, gaps=tuple(map(redact, found.gaps)), notes=tuple(map(redact, found.notes)))


def _choose(name: str | None, loaded: Loaded) -> QueryApi | None:
    sources = loaded.plugins.sources
    able = {key: each.api for key, each in sources.items() if isinstance(each, Prometheus)}
    listed = ", ".join(f'"{each}"' for each in able)
    if name is None and len(able) > 1:
        raise PluginError(f"the config has several Prometheus apms; give -source one of {listed}")
    if name is not None and name not in able:
        hint = suggest(name, able) or (f"; it has {listed}" if able else "")
        raise PluginError(f'the config has no apm "{name}" of the built-in prometheus driver{hint}')
    return able[name] if name is not None else next(iter(able.values()), None)


def _prices(loaded: Loaded) -> Iterator[Price]:
    """Each `node_price` in the policy files."""
    catalog = Catalog()
    for draft in (draft for file in loaded.policy_files for draft in file.drafts):
        policy = catalog.admit(draft, loaded.rules)
        if policy and policy.target in loaded.node_groups:
            # A plugin's group may have keys of its own for its nodes.
            with contextlib.suppress(BadSetting):
                group = GroupSettings.parse(policy.target_config)
                yield from [Price(group.node_filter, group.price)] if group.price else ()

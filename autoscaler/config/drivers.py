"""Which plugin drivers exist."""

from autoscaler.decide.strategies import RULES

DEFAULT = {"apm": ("nomad-apm",), "strategy": tuple(RULES), "target": ("nomad-target",)}
"""Loaded without a block, each under its own name."""

AVAILABLE = {**DEFAULT, "apm": ("nomad-apm", "prometheus")}

PLANNED = {
    "apm": ("datadog", "influxdb", "instana"),
    "strategy": (),
    "target": ("aws-asg", "azure-vmss", "gce-mig", "ibmcloud-ig"),
}
"""Built into nomad-autoscaler, and not into this version."""

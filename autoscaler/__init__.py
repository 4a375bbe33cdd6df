"""An autoscaler for HashiCorp Nomad. Only `autoscaler.sdk` is public; the rest is internal."""

__version__ = "0.2.0"

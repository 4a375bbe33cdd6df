"""The `datadog` source. Imports what `sources` may."""

"""The `prometheus` source. Imports what `sources` may."""

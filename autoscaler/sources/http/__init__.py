"""The `http` source. Imports what `sources` may."""

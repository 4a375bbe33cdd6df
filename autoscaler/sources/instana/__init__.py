"""The `instana` source. Imports what `sources` may."""

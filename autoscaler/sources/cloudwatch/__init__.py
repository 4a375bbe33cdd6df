"""The `cloudwatch` source. Imports what `sources` may."""

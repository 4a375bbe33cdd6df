"""The `influxdb` source. Imports what `sources` may."""

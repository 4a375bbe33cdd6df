"""The `gce-mig` target. Imports what `clouds` may."""

"""The `azure-vmss` target. Imports what `clouds` may."""

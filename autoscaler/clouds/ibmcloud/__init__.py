"""The `ibmcloud-ig` target. Imports what `clouds` may."""

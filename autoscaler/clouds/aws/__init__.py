"""The `aws-asg` target. Imports what `clouds` may."""

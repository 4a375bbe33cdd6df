from autoscaler import __version__

# In the form that scripts written for nomad-autoscaler parse.
TEXT = f"Nomad Autoscaler v0.5.0-compatible (autoscaler-for-nomad {__version__})"

"""Internal. HCL and JSON in; typed config, policies and problems with their places out."""

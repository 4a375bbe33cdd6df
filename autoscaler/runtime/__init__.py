"""Internal. Runs policies. Knows the sdk, not Nomad or any other provider."""

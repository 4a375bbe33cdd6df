"""Internal. Nomad's API: the client, the policy source, the job target and its metrics."""

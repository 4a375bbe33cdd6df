"""Internal. A simulated Nomad. tests/contract holds it to the real one."""

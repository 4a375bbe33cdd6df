"""Writes a first scenario for the policies of a jobspec or policy file."""

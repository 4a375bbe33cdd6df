"""Nomad's API: the client, its models, the policy watch, and the target for a job's count.

Imports `config` and below.
"""

"""Reads HCL and JSON into a typed config and policies, and says where each problem is.

Imports `decide` and below.
"""

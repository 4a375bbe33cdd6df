"""Reads HCL and JSON into a typed config and policies, and says where each problem is.

Imports `drivers` and below. It is handed the drivers' descriptors, and knows no vendor.
"""

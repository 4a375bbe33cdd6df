"""The controller for sizes: what tasks use, and the update of their jobs.

Start with `controller.py`. The advice itself comes from `decide/sizing/`.
"""

"""Advises on the size of every task at once, for `autoscaler rightsize`. It changes nothing.

`survey` joins the parts: `inventory`, then `history` or `glance`, then `advising` and `savings`.
Imports `agent` and below.
"""

"""What the agent tells others: log lines, webhooks and metrics, with secrets masked.

Imports `runtime` and below. No decision reads what is kept here.
"""

"""The subscribers to events: log lines, the decision log, webhooks and metrics.

Imports `runtime`, which defines the events, and below. No decision reads what is kept here.
"""

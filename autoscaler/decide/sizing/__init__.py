"""The recommender: how much CPU and memory a task should reserve. Pure.

Start with `recommender.py`.
"""

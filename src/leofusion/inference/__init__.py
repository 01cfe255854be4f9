"""Runs models over questions: `ask`, `predict`, `record` and `evaluate`."""

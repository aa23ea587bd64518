"""Scoring a policy's predictions against a recording."""

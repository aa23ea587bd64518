"""Scoring a policy by playing episodes in an env."""

"""Frames decoded ahead of their use."""

"""Tokenizers that give each joint one token a step."""

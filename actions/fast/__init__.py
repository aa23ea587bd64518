"""FAST: a chunk of actions as byte-pair tokens."""

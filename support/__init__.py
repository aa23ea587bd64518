"""The few things that any folder may import."""

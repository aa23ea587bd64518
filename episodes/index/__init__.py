"""The cache of scanned recordings."""

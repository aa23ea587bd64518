"""Recordings in object storage and on web servers."""

"""Fakes and file writers that tests share."""

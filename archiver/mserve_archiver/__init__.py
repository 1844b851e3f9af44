"""Writes, checks and unpacks model archives."""

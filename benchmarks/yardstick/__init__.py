"""Gives model servers the same work in turn, and compares them."""

"""Starts worker processes, watches them, and keeps the right number of them alive."""

"""Counts what the server does, and shows it under TorchServe's names and our own."""

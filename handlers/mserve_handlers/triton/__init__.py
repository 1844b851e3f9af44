"""Runs the models of a Triton repository. Each backend is a handler whose bodies hold tensors."""

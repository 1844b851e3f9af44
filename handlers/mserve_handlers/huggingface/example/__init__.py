"""Serves archives of TorchServe's Hugging Face example, with its settings and its replies."""

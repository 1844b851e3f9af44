"""The built-in handler for Hugging Face models."""

"""The built-in handler for models that generate text."""

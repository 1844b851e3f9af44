"""The built-in handlers for bag-of-words text models."""

"""The models that a server has: where they come from, their versions, and their life cycle."""

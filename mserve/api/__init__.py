"""The protocols. Each turns its requests into calls on the core, and the results back."""

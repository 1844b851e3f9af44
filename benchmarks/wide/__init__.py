"""Times each feature, small and large, beside TorchServe or the bare work."""

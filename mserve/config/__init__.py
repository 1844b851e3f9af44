"""Server settings, per-model settings and saved state, in TorchServe's file formats."""

# The release of TorchServe whose interface this package follows.
__version__ = "0.12.0"

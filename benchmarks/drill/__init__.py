"""Black-box fault drill for servers that speak TorchServe's HTTP API."""

"""Where a handler's model runs."""

import torch


def claim_device(gpu_id: int | str | None) -> torch.device:
    """The accelerator that the server gave this worker, or else the CPU."""
    if gpu_id is None:
        return torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(gpu_id))
        # Compiled libraries and ONNX sessions load onto the current device.
        torch.cuda.set_device(device)
        if torch.version.cuda and torch.cuda.get_device_capability(device) >= (8, 0):
            # TorchServe multiplies in TF32 on these cards, and answers should match its own.
            torch.set_float32_matmul_precision("high")
        return device
    if torch.xpu.is_available():
        return torch.device("xpu", int(gpu_id))
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")

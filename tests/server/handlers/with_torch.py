"""Reports what torch is like inside a worker."""

import numpy as np
import torch


def handle(data, context):
    if data is None:
        if threads := context.model_yaml_config.get("ownThreads"):
            torch.set_num_threads(threads)
        return None
    x = torch.ones(1, requires_grad=True)
    (x * 3).sum().backward()
    random = [torch.rand(1).item(), np.random.rand()]
    rows = torch.arange(100_000)
    if data[0]["body"] == b"row":
        return [rows[:2]]
    return [{"threads": torch.get_num_threads(), "gradient": x.grad, "random": random}]

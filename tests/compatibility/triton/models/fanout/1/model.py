"""Sends each number to `batcher` in a call of its own, all at once."""

import asyncio

import numpy as np
import triton_python_backend_utils as pb_utils

OUTPUTS = ["SQUARE", "MATES"]


class TritonPythonModel:
    async def execute(self, requests):
        return [await self.answer(request) for request in requests]

    async def answer(self, request):
        numbers = pb_utils.get_input_tensor_by_name(request, "NUMBERS").as_numpy()
        calls = [
            pb_utils.InferenceRequest(
                model_name="batcher",
                requested_output_names=OUTPUTS,
                inputs=[pb_utils.Tensor("N", np.int32([[n]]))],
            )
            for n in numbers
        ]
        replies = await asyncio.gather(*(call.async_exec() for call in calls))
        return pb_utils.InferenceResponse([joined(replies, name) for name in OUTPUTS])


def joined(replies, name):
    values = [
        pb_utils.get_output_tensor_by_name(reply, name).as_numpy().item() for reply in replies
    ]
    return pb_utils.Tensor(name, np.int32(values))

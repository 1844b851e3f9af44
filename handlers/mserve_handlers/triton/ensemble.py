"""Ensembles: each step is a call to another model, made as soon as its tensors are there."""

import asyncio
from typing import Any

import msgspec

from mserve_handlers.calls import CallFailed, CallReply
from mserve_handlers.context import Context
from mserve_handlers.errors import PredictionException
from mserve_handlers.triton import messages
from mserve_handlers.triton.adapter import Adapter
from mserve_handlers.triton.arrays import to_array
from mserve_handlers.triton.config import Config, fitted, version_of
from mserve_handlers.triton.messages import InferRequest, InferResponse, Output, Tensor
from mserve_handlers.triton.wiring import step_graph


class Ensemble(Adapter):
    def initialize(self, context: Context) -> None:
        super().initialize(context)
        self._steps, self._graph = step_graph(self.config)

    async def answer(self, requests: list[InferRequest], context: Context) -> list[Any]:
        return await asyncio.gather(*(self._answer(request, context) for request in requests))

    async def _answer(self, request: InferRequest, context: Context) -> bytes | PredictionException:
        tensors = {tensor.name: tensor for tensor in request.inputs}

        async def run_step(label: str, _: object) -> None:
            step = self._steps[label]
            # An optional input that was left out is left out of the step as well.
            inputs = [
                msgspec.structs.replace(tensors[shared], name=own)
                for own, shared in step["input_map"].items()
                if shared in tensors
            ]
            outputs = list(map(Output, step["output_map"]))
            call = InferRequest(inputs, outputs, request.id, request.parameters, is_step=True)
            for tensor in (await _call(context, step, call)).outputs:
                if shared := step["output_map"].get(tensor.name):
                    tensors[shared] = tensor

        try:
            await self._graph.run(run_step)
            outputs = [self._output(wanted, tensors) for wanted in self.wanted(request)]
        except PredictionException as failure:
            return failure
        return messages.encode(InferResponse(outputs))

    def _output(self, wanted: Output, tensors: dict[str, Tensor]) -> Tensor:
        if (tensor := tensors.get(wanted.name)) is None:
            raise PredictionException(f"No step of {self.config['name']} gave {wanted.name!r}.")
        shape = fitted(tensor.shape, self.outputs[wanted.name].shape)
        tensor = msgspec.structs.replace(tensor, name=wanted.name, shape=shape)
        if wanted.as_json or wanted.classes or tensor.is_json:
            return self.shaped(wanted, to_array(tensor))
        return tensor


async def _call(context: Context, step: Config, request: InferRequest) -> InferResponse:
    loop = asyncio.get_running_loop()
    replies: asyncio.Queue[CallReply] = asyncio.Queue()

    def receive(reply: CallReply) -> None:
        loop.call_soon_threadsafe(replies.put_nowait, reply)

    context.open_call(
        step["model_name"],
        messages.encode(request),
        receive,
        version=version_of(step),
        content_type=messages.CONTENT_TYPE,
    )
    reply = await replies.get()
    if reply.error is not None:
        raise CallFailed(reply.error, reply.status)
    return messages.response_from(step["model_name"], reply.body)

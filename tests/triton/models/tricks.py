"""Does what the request's `trick` parameter names."""

import asyncio
import json
import threading

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def answer(values):
    return pb_utils.InferenceResponse([pb_utils.Tensor("Y", np.float32(values))])


def call(request, model):
    return pb_utils.InferenceRequest(
        model_name=model,
        requested_output_names=["Y"],
        inputs=request.inputs(),
        parameters={"trick": json.loads(request.parameters()).get("then", "echo")},
    )


class TritonPythonModel:
    def initialize(self, args):
        family = pb_utils.MetricFamily("tricks_done", "Tricks.", pb_utils.MetricFamily.COUNTER)
        self.done = family.Metric(labels={"by": args["model_name"]})

    def execute(self, requests):
        self.done.increment(len(requests))
        return [getattr(self, json.loads(r.parameters()).get("trick", "echo"))(r) for r in requests]

    def echo(self, request):
        return answer(request.inputs()[0].as_numpy())

    def trip(self, request):
        raise KeyError("tripped")

    def forget(self, request):
        return None

    def later(self, request):
        threading.Thread(
            target=request.get_response_sender().send, args=(answer([7]), FINAL)
        ).start()

    def let_go(self, request):
        threading.Thread(target=lambda _: 1 / 0, args=[request.get_response_sender()]).start()

    def flag_alone(self, request):
        request.get_response_sender().send(flags=FINAL)

    def unsendable_later(self, request):
        response = pb_utils.InferenceResponse(parameters={"huge": 2**70})
        threading.Thread(target=request.get_response_sender().send, args=(response, FINAL)).start()

    def sequence(self, request):
        assert json.loads(request.parameters()) == {"trick": "sequence"}
        return answer([request.correlation_id(), request.flags()])

    def presence(self, request):
        return answer([pb_utils.is_model_ready(name) for name in ("helper", "nobody")])

    def relay(self, request):
        return call(request, b"helper").exec()

    def relay_to_itself(self, request):
        return call(request, "tricks").exec()

    def relay_to_a_handler(self, request):
        return call(request, "plain").exec()

    def copy_outputs(self, request):
        return pb_utils.InferenceResponse(call(request, "nobody").exec().output_tensors())

    def recover(self, request):
        return answer(
            [call(request, "nobody").exec().error().code() == pb_utils.TritonError.NOT_FOUND]
        )

    def gather(self, request):
        async def start():
            return await call(request, "countdown").async_exec(decoupled=True)

        seen = []
        for response in asyncio.run(start()):
            if response.has_error():
                seen.append(-1)
            seen += [tensor.as_numpy().item() for tensor in response.output_tensors()]
        return answer(seen)

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

MODELS = Path(__file__).parent / "models"
DATATYPES = {"f": "FP32", "i": "INT64", "U": "BYTES"}


class Repository:
    """Writes models into a server's store, and talks to them."""

    def __init__(self, server):
        self.server, self.root = server, server.store

    def write(self, path, content):
        (file := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def python(self, name, file, config):
        self.write(f"{name}/config.pbtxt", f'backend: "python"\n{config}')
        (self.root / name / "1").mkdir(exist_ok=True)
        shutil.copy(MODELS / file, self.root / name / "1/model.py")

    def onnx(self, path, operator="Neg", shape=("batch", 2), **attributes):
        x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in "XY")
        node = helper.make_node(operator, ["X"], ["Y"], **attributes)
        graph = helper.make_graph([node], operator, [x], [y])
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
        self.write(path, model.SerializeToString())

    def ensemble(self, name, *steps, config=""):
        """Each step is (model, {its input: tensor}, {its output: tensor})."""

        def mapped(side, names):
            return " ".join(f'{side}_map {{ key: "{k}" value: "{v}" }}' for k, v in names.items())

        listed = " ".join(
            f'step {{ model_name: "{model}" {mapped("input", ins)} {mapped("output", outs)} }}'
            for model, ins, outs in steps
        )
        tensors = config or self.tensors("IN", "OUT", dims="-1, 2")
        self.write(f"{name}/1/.keep", "")
        self.write(
            f"{name}/config.pbtxt",
            f'platform: "ensemble" {tensors} ensemble_scheduling {{ {listed} }}',
        )

    @staticmethod
    def tensors(given="X", made="Y", dims="-1", kind="FP32"):
        rest = f"data_type: TYPE_{kind} dims: [{dims}]"
        return f'input {{ name: "{given}" {rest} }} output {{ name: "{made}" {rest} }}\n'

    def post(self, model, fields=None, **arrays):
        inputs = [
            {
                "name": name,
                "datatype": DATATYPES[a.dtype.kind],
                "shape": a.shape,
                "data": a.tolist(),
            }
            for name, a in zip(arrays, map(np.array, arrays.values()), strict=True)
        ]
        body = {"inputs": inputs, **(fields or {})}
        return self.server.inference.post(f"/v2/models/{model}/infer", json=body)

    def infer(self, model, fields=None, **arrays):
        reply = self.post(model, fields, **arrays)
        assert reply.status_code == 200, reply.text
        outputs = reply.json()["outputs"]
        return {t["name"]: np.reshape(t["data"], t["shape"]).tolist() for t in outputs}

    def refusal(self, model, fields=None, **arrays):
        reply = self.post(model, fields, **arrays)
        assert reply.status_code >= 400, reply.text
        return reply.status_code, reply.json()["error"]

    def control(self, name, action, **options):
        return self.server.inference.post(f"/v2/repository/models/{name}/{action}", **options)

    def index(self):
        return {
            row["name"]: row for row in self.server.inference.post("/v2/repository/index").json()
        }


@pytest.fixture
def repository(server):
    return Repository(server)


@pytest.fixture(scope="module")
def shared_repository(new_shared_server):
    return Repository(new_shared_server())

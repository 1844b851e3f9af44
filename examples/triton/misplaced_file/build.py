"""Writes a repository of two ONNX models and a Python model whose file is in the wrong folder."""

import shutil
import sys
from pathlib import Path

import onnx
from onnx import TensorProto, helper

SCALE = Path(__file__).parent.parent / "add_sub/models/scale"


def one_operator(name):
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 2]) for n in "XY")
    graph = helper.make_graph([helper.make_node(name, ["X"], ["Y"])], name, [x], [y])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


repository = Path(sys.argv[1])
for model in ("negate", "rectify", "scale"):
    (repository / model / "1").mkdir(parents=True, exist_ok=True)
onnx.save(one_operator("Neg"), repository / "negate/1/model.onnx")
onnx.save(one_operator("Relu"), repository / "rectify/1/model.onnx")
shutil.copy(SCALE / "config.pbtxt", repository / "scale")
shutil.copy(SCALE / "1/model.py", repository / "rectify/1")  # The mistake.

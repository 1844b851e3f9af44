"""Writes a repository in which a tokenizer model calls MiniLM, in ONNX, for embeddings."""

import shutil
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

MINILM = "Xenova/all-MiniLM-L6-v2"

repository = Path(sys.argv[1])
shutil.copytree(Path(__file__).parent / "models", repository, dirs_exist_ok=True)
shutil.copyfile(hf_hub_download(MINILM, "tokenizer.json"), repository / "embed/1/tokenizer.json")

# This encoder calls its first input `input`, as many exports do, and tokenizers do not.
encoder = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
encoder.graph.input[0].name = "input"
for node in encoder.graph.node:
    node.input[:] = ["input" if name == "input_ids" else name for name in node.input]
(repository / "encoder/1").mkdir(exist_ok=True)
onnx.save(encoder, repository / "encoder/1/model.onnx")

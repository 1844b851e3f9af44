"""The strongest set-up that we found for a CPU: mosec before ONNX Runtime."""

import sys
from pathlib import Path

import work
from mosec import Server
from on_mosec import Model

EXPORTED = Path.home() / ".cache" / "yardstick" / "sentiment.onnx"


def export():
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(work.MODEL).eval()
    sample = AutoTokenizer.from_pretrained(work.MODEL)(
        ["one two", "three"], padding=True, return_tensors="pt"
    )
    inputs = {name: sample[name] for name in ("input_ids", "attention_mask")}
    EXPORTED.parent.mkdir(parents=True, exist_ok=True)
    shapes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    torch.onnx.export(model, (), EXPORTED, kwargs=inputs, dynamic_shapes=shapes)


def load():
    import onnxruntime
    from transformers import AutoConfig, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(work.MODEL)
    labels = AutoConfig.from_pretrained(work.MODEL).id2label
    session = onnxruntime.InferenceSession(EXPORTED)

    def classify(bodies):
        inputs = tokenizer(
            [bytes(b).decode() for b in bodies], padding=True, truncation=True, return_tensors="np"
        )
        logits = session.run(None, {spec.name: inputs[spec.name] for spec in session.get_inputs()})[
            0
        ]
        return [labels[index] for index in logits.argmax(-1).tolist()]

    return classify


class OnnxModel(Model):
    load = staticmethod(load)


if __name__ == "__main__":
    if sys.argv[1:] == ["export"]:
        sys.exit(None if EXPORTED.exists() else export())
    server = Server()
    server.append_worker(OnnxModel, max_batch_size=work.BATCH, max_wait_time=work.DELAY_MS)
    server.run()

"""What tasks.py compares with: a careful handler that pads each batch to its longest input."""

from typing import Any

import torch
import transformers

_CLASSES = {
    "classification": "AutoModelForSequenceClassification",
    "embeddings": "AutoModel",
    "reranking": "AutoModelForSequenceClassification",
    "ner": "AutoModelForTokenClassification",
    "qa": "AutoModelForQuestionAnswering",
}


class PaddedHandler:
    def initialize(self, context: Any) -> None:
        folder = context.system_properties["model_dir"]
        self.kind = context.model_yaml_config["handler"]["kind"]
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = getattr(transformers, _CLASSES[self.kind]).from_pretrained(folder)

    @torch.inference_mode()
    def handle(self, data: list[Any], _context: Any) -> Any:
        inputs = [row["body"]["inputs"] for row in data]
        if self.kind == "qa":
            inputs = [(item["question"], item["context"]) for item in inputs]
        if self.kind == "reranking":
            inputs = [(item["query"], item["documents"][0]) for item in inputs]
        batch = self.tokenizer(inputs, padding=True, return_tensors="pt")
        output = self.model(**batch)

        if self.kind == "embeddings":
            summed = (output.last_hidden_state * batch.attention_mask[..., None]).sum(1)
            return torch.nn.functional.normalize(summed).tolist()
        if self.kind == "qa":
            spans = zip(output.start_logits.argmax(1), output.end_logits.argmax(1), strict=True)
            return [
                self.tokenizer.decode(ids[start : end + 1])
                for ids, (start, end) in zip(batch.input_ids, spans, strict=True)
            ]
        return (output.logits.argmax(-1) if self.kind == "ner" else output.logits).tolist()

"""A transformers handler as users write it."""

from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


class Sentiment:
    def initialize(self, context: Any) -> None:
        folder = context.system_properties["model_dir"]
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForSequenceClassification.from_pretrained(folder)

    @torch.inference_mode()
    def handle(self, data: list[Any], _context: Any) -> Any:
        texts = [row["body"]["inputs"] for row in data]
        batch = self.tokenizer(texts, padding=True, return_tensors="pt")
        return self.model(**batch).logits.tolist()

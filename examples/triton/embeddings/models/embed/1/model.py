"""Tokenizes texts, calls the encoder, and averages its token vectors into embeddings."""

from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils
from tokenizers import Tokenizer

IDS = "input_ids"  # The mistake: the encoder calls this "input".


class TritonPythonModel:
    def initialize(self, args):
        self.tokenizer = Tokenizer.from_file(str(Path(pb_utils.get_model_dir(), "tokenizer.json")))
        self.tokenizer.enable_padding()

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        texts = [text.decode() for text in request.inputs()[0].as_numpy()]
        encodings = self.tokenizer.encode_batch(texts)
        mask = np.int64([each.attention_mask for each in encodings])
        reply = pb_utils.InferenceRequest(
            model_name="encoder",
            requested_output_names=["last_hidden_state"],
            inputs=[
                pb_utils.Tensor(IDS, np.int64([each.ids for each in encodings])),
                pb_utils.Tensor("attention_mask", mask),
                pb_utils.Tensor("token_type_ids", np.zeros_like(mask)),
            ],
        ).exec()
        # Like many real models, this one never asks reply.has_error().
        tokens = pb_utils.get_output_tensor_by_name(reply, "last_hidden_state").as_numpy()
        summed = (tokens * mask[..., None]).sum(axis=1, dtype=np.float32)
        embeddings = summed / np.linalg.norm(summed, axis=1, keepdims=True)
        return pb_utils.InferenceResponse([pb_utils.Tensor("EMBEDDING", embeddings)])

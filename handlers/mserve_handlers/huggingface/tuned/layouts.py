"""Where the encoders that can be tuned keep their parts.

An encoder belongs here if positions enter only through its embeddings, every token attends to
every other, its classification head reads only the first token, and its other heads read each
token by itself.
"""

from typing import NamedTuple


class Layout(NamedTuple):
    # Within the base model.
    layers: str
    # Within one layer.
    key: str
    value: str
    widening: str
    activation: str


_BERT = Layout(
    layers="encoder.layer",
    key="attention.self.key",
    value="attention.self.value",
    widening="intermediate.dense",
    activation="intermediate.intermediate_act_fn",
)
_DISTILBERT = Layout(
    layers="transformer.layer",
    key="attention.k_lin",
    value="attention.v_lin",
    widening="ffn.lin1",
    activation="ffn.activation",
)

# By "model_type" in config.json. MiniLM is a "bert".
LAYOUTS = {
    "bert": _BERT,
    "camembert": _BERT,
    "distilbert": _DISTILBERT,
    "electra": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
}

"""Linear layers that run through oneDNN. All private calls to it are here."""

import torch
from torch import Tensor, nn

# A hint for the layout. Any number of rows works with the result.
TYPICAL_ROWS = 128
_OPERATOR = "mserve::linear"
_HALF_SUPPORT = {
    torch.bfloat16: "_is_mkldnn_bf16_supported",
    torch.float16: "_is_mkldnn_fp16_supported",
}


def is_available(dtype: torch.dtype) -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return (
        torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and all(hasattr(torch.ops.mkldnn, name) for name in operators)
        and (dtype is torch.float32 or getattr(torch.ops.mkldnn, _HALF_SUPPORT[dtype])())
    )


class OneDnnLinear(nn.Module):
    """Uses the very weights of `linear`, until `prepacked` gives one with a faster copy."""

    def __init__(self, linear: "nn.Linear | OneDnnLinear", then_gelu: bool = False) -> None:
        super().__init__()
        self.weight: Tensor = linear.weight
        self.bias: Tensor | None = linear.bias
        self._then_gelu = then_gelu

    def prepacked(self) -> "OneDnnLinear":
        twin = OneDnnLinear(self, self._then_gelu)
        packed = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), TYPICAL_ROWS)
        twin.weight = nn.Parameter(packed, requires_grad=False)
        return twin

    def forward(self, hidden: Tensor) -> Tensor:
        # Inductor takes oneDNN's own operator only with constant weights, so it is shown ours.
        linear = torch.ops.mserve.linear.default if torch.compiler.is_compiling() else _linear
        return linear(hidden, self.weight, self.bias, self._then_gelu)


def _linear(hidden: Tensor, weight: Tensor, bias: Tensor | None, then_gelu: bool) -> Tensor:
    # GELU's "none" asks for the exact function rather than the tanh approximation.
    activation, algorithm = ("gelu", "none") if then_gelu else ("none", "")
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        hidden, weight, bias, activation, [], algorithm
    )
    return output


torch.library.define(_OPERATOR, "(Tensor hidden, Tensor weight, Tensor? bias, bool gelu) -> Tensor")
torch.library.impl(_OPERATOR, "cpu", _linear)
torch.library.register_fake(
    _OPERATOR, lambda hidden, weight, *_: hidden.new_empty(*hidden.shape[:-1], weight.shape[0])
)

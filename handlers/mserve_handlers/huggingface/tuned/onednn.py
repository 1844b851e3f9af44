"""Linear layers whose weights are laid out once for oneDNN. All private torch calls are here."""

import torch
from torch import Tensor, nn

# A hint for the layout. Any number of rows works with the result.
TYPICAL_ROWS = 128


def is_available() -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return torch.backends.mkldnn.is_available() and all(  # type: ignore[no-untyped-call]
        hasattr(torch.ops.mkldnn, name) for name in operators
    )


class PrepackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, then_gelu: bool = False) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), TYPICAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.detach().clone()
        # GELU's "none" asks for the exact function rather than the tanh approximation.
        self._activation = ("gelu", (), "none") if then_gelu else ("none", (), "")

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            hidden, self._weight, self._bias, *self._activation
        )
        return output

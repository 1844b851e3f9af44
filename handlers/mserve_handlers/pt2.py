"""The `pt2` section of model-config.yaml: `torch.compile`, and models compiled ahead of time."""

import enum
import logging
from collections.abc import Mapping
from typing import Any

from mserve_handlers.errors import HandlerError

logger = logging.getLogger(__name__)


class PT2Backend(enum.StrEnum):
    """The backends that TorchServe names. Any that torch knows can be used."""

    EAGER = enum.auto()
    AOT_EAGER = enum.auto()
    INDUCTOR = enum.auto()
    NVFUSER = enum.auto()
    AOT_NVFUSER = enum.auto()
    AOT_CUDAGRAPHS = enum.auto()
    OFI = enum.auto()
    FX2TRT = enum.auto()
    ONNXRT = enum.auto()
    IPEX = enum.auto()
    TORCHXLA_TRACE_ONCE = enum.auto()
    OPENVINO = enum.auto()
    TENSORRT = enum.auto()
    HPU_BACKEND = enum.auto()


def check_valid_pt2_backend(backend: str) -> bool:
    is_known = backend in list(PT2Backend)
    if not is_known:
        logger.warning("The backend %r is not one of %s.", backend, ", ".join(PT2Backend))
    return is_known


def allows_aot_compile(config: Mapping[str, Any]) -> bool:
    match config:
        case {"pt2": {"export": {"aot_compile": allowed}}}:
            return bool(allowed)
    return False


def compile_options(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """The arguments for `torch.compile`, or None if the model is not to be compiled."""
    section = config.get("pt2")
    match section:
        case {"compile": {"enable": bool() | int() as enable, **options}}:
            return {str(key): value for key, value in options.items()} if enable else None
        case {"compile": _}:
            pass
        case None | {"export": _}:
            return None
        case str():
            return {"backend": section}
        case dict():
            return dict(section)
    raise HandlerError(
        f"Cannot use 'pt2: {section}' in the model's config. "
        "Write it like 'pt2: {compile: {enable: true, backend: inductor}}'."
    )

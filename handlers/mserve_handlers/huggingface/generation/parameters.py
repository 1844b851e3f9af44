"""The parameters that every API shares."""

import secrets
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.parameters import checked, types_of

Count = Annotated[int, Meta(ge=1, le=2**31)]
Size = Annotated[int, Meta(ge=0, le=2**31)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Stop = Annotated[str, Meta(min_length=1, max_length=256)]
# Dividing by less would overflow, and the likeliest token is all but certain by then.
_LOWEST_TEMPERATURE = 1e-4


class Sampling(msgspec.Struct, kw_only=True):
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Size | None = None
    typical_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    do_sample: bool | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=16)] = []

    def options(self) -> dict[str, Any]:
        """For `generate`. Shaping the distribution implies sampling from it."""
        shaping = self.given("temperature", "top_p", "top_k", "typical_p", "min_p")
        options = self.given("do_sample", "repetition_penalty")
        if self.do_sample is False or shaping.get("temperature", 1) < _LOWEST_TEMPERATURE:
            return options | {"do_sample": False}
        return options | shaping | ({"do_sample": True} if shaping else {})

    def order_fields(self, index: int) -> dict[str, Any]:
        """For an Order. The texts of one request take consecutive seeds, so that they differ."""
        seed = secrets.randbits(52) if self.seed is None else self.seed
        return {
            "seed": (seed + index) % 2**64,
            "stops": [self.stop] if isinstance(self.stop, str) else self.stop,
            **self.given("presence_penalty", "frequency_penalty"),
        }

    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


T = TypeVar("T", bound=msgspec.Struct)


def read_parameters(given: Mapping[str, Any], kind: type[T], idle: Mapping[str, Any]) -> T:
    """`idle` has unsupported parameters that clients send anyway, with their harmless values."""
    meant = {
        name: value
        for name, value in given.items()
        if not any(type(value) is type(v) and value == v for v in idle.get(name, ()))
    }
    try:
        return kind(**checked(meant, types_of(kind)))
    except TypeError as error:
        raise BadInput(f"The request is incomplete. {error}.") from error

"""Metadata and readiness for models that take tensors."""

from collections.abc import Callable, Iterable
from typing import Any

from mserve.errors import BadRequest, ServeError
from mserve.models.model import Model, ModelState
from mserve.models.registry import Registry
from mserve.models.triton.json_form import read_json, write_json
from mserve.models.triton.signature import step_fault
from mserve.wire import Reply, Request
from mserve_handlers.triton import messages
from mserve_handlers.triton.config import Config, Spec, steps_of, version_of
from mserve_handlers.triton.messages import InferRequest

_JSON = "application/json"


async def described(registry: Registry, name: str, version: str | None) -> Model:
    """The model that metadata is about: never a canary, whose share is of real requests."""
    if version or name not in registry.defaults:
        await registry.route_once_open(name, version)
    return registry.find(name, version)


def version_order(version: str) -> tuple[int, str]:
    """So that 10 comes after 9."""
    return len(version), version


def encode(request: InferRequest) -> bytes:
    try:
        return messages.encode(request)
    except OverflowError as error:
        raise BadRequest("A size or a parameter does not fit in 64 bits.") from error


def from_json(model: Model, request: Request) -> Callable[[Reply], None] | None:
    """For senders that can only write JSON. Returns what turns the reply back into JSON."""
    if model.plan.tensors is None or request.content_type != _JSON:
        return None
    body = request.body or b""
    infer = read_json(body, len(body))
    infer.as_json, own_id = True, infer.id
    for output in infer.outputs:
        output.as_json = True
    request.body, request.content_type = encode(infer), messages.CONTENT_TYPE

    def finish(reply: Reply) -> None:
        response = messages.decode_response(reply.body)
        reply.body, _ = write_json(response, own_id, model.name, model.version)
        reply.headers = {"Content-Type": _JSON}

    return finish


def metadata(registry: Registry, model: Model, asked_version: str | None = None) -> dict[str, Any]:
    """The protocol's model metadata. A model with a TorchServe handler lists no tensors."""

    def listed(specs: Iterable[Spec]) -> list[dict[str, Any]]:
        return [{"name": s.name, "datatype": s.datatype, "shape": list(s.shape)} for s in specs]

    signature = model.plan.tensors
    versions = [model] if asked_version else registry.versions(model.name)
    return {
        "name": model.name,
        "versions": sorted((each.version for each in versions), key=version_order),
        "platform": signature.platform if signature else "mserve",
        "inputs": listed(signature.inputs.values()) if signature else [],
        "outputs": listed(signature.outputs.values()) if signature else [],
    }


def config(model: Model) -> Config:
    """The completed config.pbtxt, as JSON values."""
    if model.plan.tensors is None:
        raise BadRequest(
            f'Model "{model.name}" has a TorchServe handler, and no config.pbtxt. '
            f"GET /models/{model.name} on the management port describes it."
        )
    return model.plan.tensors.config


def is_ready(registry: Registry, name: str, version: str | None = None) -> bool:
    try:
        return not obstacle(registry, registry.find(name, version))
    except ServeError:
        return False


def obstacle(registry: Registry, model: Model, above: tuple[Model, ...] = ()) -> str:
    """What keeps the model from serving, if anything. An ensemble needs its steps too."""
    if model.state is ModelState.FAILED:
        return str(model.pool.load_failure)
    if model.state is ModelState.STOPPED:
        return "It has been scaled to no workers."
    if model.state is ModelState.LOADING and not model.is_warm:
        return "It is loading."
    return steps_obstacle(registry, model, above)


def steps_obstacle(registry: Registry, model: Model, above: tuple[Model, ...] = ()) -> str:
    if not (signature := model.plan.tensors):
        return ""
    if model in above:
        return f"The ensembles form a cycle: {' -> '.join(m.name for m in (*above, model))}."
    try:
        callees = [
            registry.find(s["model_name"], version_of(s)) for s in steps_of(signature.config)
        ]
    except ServeError as error:
        return f"One of its steps cannot run. {error}"
    for callee in callees:
        if found := obstacle(registry, callee, (*above, model)):
            return f"Its step {callee.name} cannot run. {found}"
    return step_fault(signature, [callee.plan.tensors for callee in callees])

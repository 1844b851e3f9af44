"""What the management API does to models, whichever protocol asks for it."""

import json
import logging
from typing import Any, NamedTuple

from mserve.api.description import describe, describe_unopened
from mserve.api.parameters import Parameters
from mserve.config.model_settings import MAX_WORKERS
from mserve.errors import BadRequest, ServeError, Unavailable, VersionNotFound
from mserve.models.answer import Answer
from mserve.models.manager import failed_to_start
from mserve.models.model import Model, ModelState
from mserve.models.registry import version_key
from mserve.models.service import Service
from mserve.models.sources import Origin
from mserve.wire import Kind, Request

log = logging.getLogger(__name__)


class Status(NamedTuple):
    text: str
    code: int = 200


_ACCEPTED = Status("Processing worker updates...", 202)
_REGISTRATION_KEYS = {
    "handler": "handlerName",
    "batch_size": "batchSize",
    "max_batch_delay": "maxBatchDelay",
    "response_timeout": "responseTimeout",
    "startup_timeout": "startupTimeout",
}


async def register(service: Service, parameters: Parameters) -> Status:
    service.require_model_api()
    if parameters.flag("s3_sse_kms", default=False):
        raise BadRequest("s3_sse_kms is not supported. Register a presigned URL instead.")
    if (parameters.text("runtime") or "python").lower() not in ("python", "python3"):
        raise BadRequest("mserve has no C++ workers, so runtime must be python.")
    url, name = parameters.required("url"), parameters.text("model_name")
    workers = parameters.count("initial_workers", MAX_WORKERS)
    synchronous = parameters.flag("synchronous", default=True)
    keys = {key: text for p, key in _REGISTRATION_KEYS.items() if (text := parameters.text(p))}

    model = await service.manager.register(url, Origin.API, name, keys)
    # As in TorchServe, the archive's own count beats initial_workers.
    if model.plan.resolved.origins.get("minWorkers") == "model-config.yaml":
        model.start()
    else:
        _scale_by_hand(model, (model.settings.min_workers or 0) if workers is None else workers)
    registered = f'Model "{model.name}" Version: {model.version} registered with'
    if not model.min_workers:
        advice = "Use scale workers API to add workers for the model."
        return Status(f"{registered} 0 initial workers. {advice}")
    if not synchronous:
        return _ACCEPTED
    await service.manager.start_or_roll_back(model)
    log.info("Registered %s %s", model.name, model.version)
    return Status(f"{registered} {model.min_workers} initial workers")


async def scale(service: Service, name: str, version: str | None, parameters: Parameters) -> Status:
    least = parameters.count("min_worker", MAX_WORKERS)
    least = 1 if least is None else least
    most = parameters.count("max_worker", MAX_WORKERS)
    synchronous = parameters.flag("synchronous", default=False)
    if most is not None and most < least:
        raise BadRequest("max_worker cannot be less than min_worker.")
    model = service.registry.find(name, version)
    _scale_by_hand(model, least, most)
    if not synchronous:
        return _ACCEPTED
    if failure := await model.scaled():
        raise failed_to_start(model, failure)
    suffix = f", version: {version}" if version else ""
    return Status(f"Workers scaled to {least} for model: {model.name}{suffix}")


def _scale_by_hand(model: Model, least: int, most: int | None = None) -> None:
    model.scale(least, most or least)
    model.overrides |= {"minWorkers": model.min_workers, "maxWorkers": model.max_workers}


async def set_default(service: Service, name: str, version: str) -> Status:
    try:
        model = service.registry.find(name, version)
    except VersionNotFound:
        raise VersionNotFound(f"Model version {version} does not exist for model {name}") from None
    model.dispatcher.succeed(service.registry.find(name).dispatcher)
    service.registry.set_default(model)
    service.state.default_was_chosen(name)
    _give_share(model, 0)
    return Status(
        f'Default version successfully updated for model "{model.name}" to "{model.version}"'
    )


async def share_traffic(
    service: Service, name: str, version: str, parameters: Parameters
) -> Status:
    parameters.required("share")
    share = parameters.count("share", 100) or 0
    model = service.registry.find(name, version)
    default, versions = service.registry.find(name), service.registry.versions(name)
    taken = sum(other.traffic_share for other in versions if other not in (model, default))
    if model is default:
        raise BadRequest(f"Version {version} is the default, and gets what the others leave.")
    if share + taken > 100:
        raise BadRequest(f"Other versions take {taken}%, so {100 - taken}% is the most left.")
    if default.settings.sequence_batching and share:
        raise BadRequest("The requests of a sequence cannot be shared between versions.")
    _give_share(model, share)
    return Status(f'Version "{version}" of model "{name}" takes {share}% of requests once warm')


def _give_share(model: Model, share: int) -> None:
    if share != model.traffic_share:
        model.traffic_share = model.overrides["trafficShare"] = share


async def unregister(service: Service, name: str, version: str | None) -> Status:
    service.require_model_api()
    await service.manager.unregister(name, version)
    log.info("Unregistered %s", name)
    return Status(f'Model "{name}" unregistered')


def list_models(service: Service, parameters: Parameters) -> dict[str, Any]:
    urls = {name: url for name, (url, _) in service.registry.unopened.items() if "/" not in name}
    urls |= {name: model.source.url for name, model in service.registry.defaults.items()}
    models = [{"modelName": name, "modelUrl": url} for name, url in sorted(urls.items())]
    return parameters.page("models", models)


async def describe_models(
    service: Service, name: str, version: str | None, parameters: Parameters, request_id: str
) -> list[dict[str, Any]]:
    """`version` may be "all"."""
    try:
        await service.find(name, one := None if version == "all" else version)
    except Unavailable:
        key = version_key(name, one) if one and name in service.registry.defaults else name
        if key not in service.registry.unopened:
            raise
        return [describe_unopened(name, *service.registry.unopened[key])]
    customized = parameters.flag("customized", default=False)
    descriptions = []
    for each in (
        service.registry.versions(name) if version == "all" else [service.registry.find(name, one)]
    ):
        descriptions.append(describe(each, service.manager.supervisor.gpus))
        if customized and each.state is ModelState.READY:
            descriptions[-1]["customizedMetadata"] = await _ask_handler(each, request_id)
    return descriptions


async def _ask_handler(model: Model, request_id: str) -> dict[str, Any]:
    try:
        with Answer(model, Request(request_id), Kind.DESCRIBE) as answer:
            metadata = json.loads((await answer.whole()).body)
    except ValueError:
        return {}
    except ServeError as error:
        raise ServeError(f"The handler could not describe itself. {error}", error.status) from error
    return metadata if isinstance(metadata, dict) else {}


def ping(service: Service) -> tuple[dict[str, Any], int]:
    """The answer to a ping, and its HTTP status."""
    health = service.health()
    if health.is_ready:
        return {"status": "Healthy"}, 200
    if health.stopping:
        return {"status": "Stopping"}, 503
    names = {"failed": health.failed, "loading": health.loading}
    status, code = ("Unhealthy", 500) if health.failed else ("Loading", 503)
    return {"status": status, **{key: value for key, value in names.items() if value}}, code

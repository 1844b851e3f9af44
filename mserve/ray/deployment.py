"""Builds, deploys and removes the Ray Serve application."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray
from ray import serve
from ray._private.state import available_resources_per_node, total_resources_per_node

from mserve.errors import ConfigError, ServeError
from mserve.ray.depot import find_depot, open_depot
from mserve.ray.options import DEFAULT_NAME, Options
from mserve.ray.recipe import Recipe, make_recipe
from mserve.ray.replica import Replica
from mserve.ray.router import ShorterQueue

log = logging.getLogger(__name__)

_HEALTH_CHECK_PERIOD_S = 5
_ATTEMPTS = 3  # Most failures to load will repeat, and the server has retried the others.


def application(options: Options) -> serve.Application:
    """Copies the models to the cluster, and returns what `serve.run` takes."""
    return _bind(_stock(options), options)


def build(args: dict[str, Any]) -> serve.Application:
    """The `import_path` for a Serve config file or a RayService, whose `args` are the options."""
    try:
        options = Options(**args)
    except TypeError as error:
        raise ConfigError(f"The args are not valid: {error}. docs/ray.md lists them.") from error
    return application(options)


def deploy(options: Options, route_prefix: str = "/") -> str:
    """Returns its URL, once the replicas serve. Deploying a name again replaces its replicas."""
    recipe = _stock(options)
    if (room := _room(options, total_resources_per_node)) < options.replicas:
        log.warning(
            "The cluster has room for %d replicas with %g CPUs and %g GPUs each, not %d. "
            "Waiting for more nodes; to go on without them, ask for less.",
            *(room, options.cpus, options.gpus, options.replicas),
        )
    try:
        serve.run(_bind(recipe, options), name=options.name, route_prefix=route_prefix)
    except (RuntimeError, ValueError) as error:
        cause = _cause(options.name, error)
        raise ServeError(f"{options.name} could not be deployed. {cause}") from error
    ray.get(find_depot(options.name).keep_only.remote(recipe.cargo.digests))
    client = serve.context._get_global_client()
    assert client
    return f"{client.root_url}{route_prefix.rstrip('/')}"


def keys(name: str = DEFAULT_NAME) -> dict[str, str]:
    """The keys that were generated for an application, by role."""
    generated: dict[str, str] = ray.get(find_depot(name).generated_keys.remote())
    return generated


def delete(name: str = DEFAULT_NAME) -> None:
    """Drains and ends the replicas, then removes the application's files and keys."""
    depot = find_depot(name)
    serve.delete(name)
    ray.get(depot.clear.remote())
    ray.kill(depot)


def _stock(options: Options) -> Recipe:
    recipe = make_recipe(options)
    if not ray.is_initialized():
        ray.init("auto")  # With no address, Ray would start a cluster that ends with this process.
    depot, settings = open_depot(options.name), recipe.settings
    recipe.cargo.upload(depot)
    if not settings.disable_token_authorization:
        settings = replace(
            settings,
            inference_key=ray.get(depot.key.remote("inference", settings.inference_key)),
            management_key=ray.get(depot.key.remote("management", settings.management_key)),
        )
    return replace(recipe, settings=settings)


def _bind(recipe: Recipe, options: Options) -> serve.Application:
    settings = recipe.settings
    scaling: dict[str, Any] = {"num_replicas": options.replicas}
    if options.most_replicas > options.replicas:
        scaling = {
            "autoscaling_config": {
                "min_replicas": options.replicas,
                "max_replicas": options.most_replicas,
                "target_ongoing_requests": options.target_requests,
            }
        }
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="mserve",
        ray_actor_options={"num_cpus": options.cpus, "num_gpus": options.gpus},
        # Ray's default of five would starve batches. With this many, no queue ever overflows.
        max_ongoing_requests=settings.job_queue_size,
        max_queued_requests=settings.job_queue_size,
        request_router_config={"request_router_class": ShorterQueue},
        graceful_shutdown_timeout_s=math.ceil(settings.shutdown_timeout_s) + 5,
        graceful_shutdown_wait_loop_s=0.5,
        health_check_period_s=_HEALTH_CHECK_PERIOD_S,
        max_constructor_retry_count=_ATTEMPTS,
        # Rounded up to one replica, which starts before an old one stops. With no room for it, a
        # redeployment would wait for ever.
        max_surge_percent=1 if _room(options, available_resources_per_node) else 0,
        **scaling,
    )
    bound: serve.Application = deployment.bind(recipe)
    return bound


def _room(options: Options, by_node: Callable[[], dict[str, dict[str, float]]]) -> int:
    """How many replicas fit in these resources."""
    needs = {"CPU": options.cpus} | ({"GPU": options.gpus} if options.gpus else {})
    return sum(
        int(min(node.get(kind, 0) / amount for kind, amount in needs.items()))
        for node in by_node().values()
    )


def _cause(name: str, error: Exception) -> str:
    """Our own message if a replica's traceback ends with one, and otherwise all that Ray said."""
    status = serve.status().applications.get(name)
    deployments = status.deployments.values() if status else ()
    said = " ".join([str(error), *(deployment.message for deployment in deployments)])
    _, ours, rest = said.rpartition("\nmserve.errors.")
    return rest.partition(": ")[2].strip() if ours else said

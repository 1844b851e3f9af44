"""The routes that manage and run workflows."""

from aiohttp import web

from mserve.api.exchange import Exchange
from mserve.api.inference import read_request
from mserve.api.keys import Role
from mserve.api.management import change
from mserve.api.operations import Status
from mserve.api.parameters import PAGING, Parameters
from mserve.api.routing import ANY, Parameter, Route
from mserve.errors import Unavailable
from mserve.models.manager import STOPPING
from mserve.models.sources import Origin


async def _predict(exchange: Exchange) -> web.Response:
    find, name = exchange.service.workflows.find, exchange.path["workflow"]
    await find(name)  # No body is held while it is being restored.
    request = await read_request(exchange)
    if exchange.service.manager.stopping:
        raise Unavailable(STOPPING)
    body = await (await find(name)).run(request)
    return exchange.respond(body, 200, {"Content-Type": "application/json"})


@change
async def _register(exchange: Exchange, parameters: Parameters) -> Status:
    exchange.service.require_model_api()
    url, name = parameters.required("url"), parameters.text("workflow_name")
    workflow = await exchange.service.workflows.register(url, Origin.API, name)
    return Status(f"Workflow {workflow.name} has been registered and scaled successfully.")


@change
async def _unregister(exchange: Exchange, _: Parameters) -> Status:
    exchange.service.require_model_api()
    name = exchange.path["workflow"]
    await exchange.service.workflows.unregister(name)
    return Status(f'Workflow "{name}" unregistered')


async def _list(exchange: Exchange) -> web.Response:
    workflows = [
        {"workflowName": name, "workflowUrl": workflow.source.url}
        for name, workflow in sorted(exchange.service.workflows.by_name.items())
    ]
    return exchange.json(Parameters(exchange.request.query).page("workflows", workflows))


async def _describe(exchange: Exchange) -> web.Response:
    workflow = await exchange.service.workflows.find(exchange.path["workflow"])
    defaults = workflow.spec.defaults
    edges = (f"{node}=[{', '.join(after)}]" for node, after in workflow.spec.dag.items())
    description = {
        "workflowName": workflow.name,
        "workflowUrl": workflow.source.url,
        "minWorkers": defaults.min_workers,
        "maxWorkers": defaults.max_workers,
        "batchSize": defaults.batch_size,
        "maxBatchDelay": defaults.max_batch_delay,
        "workflowDag": f"{{{', '.join(edges)}}}",
    }
    return exchange.json([description])


_REGISTER = {
    "url": Parameter("string", "A name in the workflow store, or a URL in allowed_urls."),
    "workflow_name": Parameter("string", "In place of the archive's own."),
}

INFERENCE_ROUTES = [
    Route(
        ANY, "/wfpredict/{workflow}", _predict, "Run a workflow.", Role.INFERENCE, takes_input=True
    )
]
MANAGEMENT_ROUTES = [
    Route("GET", "/workflows", _list, "List the workflows.", Role.MANAGEMENT, PAGING),
    Route("POST", "/workflows", _register, "Register a workflow.", Role.MANAGEMENT, _REGISTER),
    Route("GET", "/workflows/{workflow}", _describe, "Describe a workflow.", Role.MANAGEMENT),
    Route("DELETE", "/workflows/{workflow}", _unregister, "Remove a workflow.", Role.MANAGEMENT),
]

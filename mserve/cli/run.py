"""`mserve run`: a worker's own code, but in this process, so that debuggers work."""

import argparse
import asyncio
import faulthandler
import functools
import logging
import signal
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import msgspec

from mserve import wire
from mserve.api.open_inference_body import read_request, write_response
from mserve.cli.outcome import scratch_folder
from mserve.config.load import load_settings
from mserve.config.settings import Settings
from mserve.errors import BadRequest
from mserve.gpus import Gpus
from mserve.models.plan import Plan, plan_source
from mserve.models.requirements import python_for
from mserve.models.sources import Origin, Sources
from mserve.supervision.placement import allowed_gpus
from mserve.worker.call import Send, WorkerBroken
from mserve.worker.runner import Runner
from mserve.worker.samples import sample_request
from mserve_handlers.diagnosis import Diagnosis, diagnose
from mserve_handlers.errors import HandlerError
from mserve_handlers.triton import messages


def main(arguments: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    faulthandler.enable()
    config = load_settings({}, arguments.ts_config, use_saved_state=False)
    # Read before the handler's folder becomes the working folder.
    requests = [_read(name, arguments.content_type) for name in arguments.inputs]
    kind = wire.Kind.EXPLAIN if arguments.explain else wire.Kind.PREDICT
    with scratch_folder("run") as scratch:
        plan = asyncio.run(_prepare(arguments, config.settings, scratch))
        load = plan.load
        for request in requests if plan.tensors else ():
            _as_tensors(request, plan)
        limits = plan.resolved.settings

        def allow(seconds: float, setting: str) -> None:
            if arguments.timeouts:
                signal.signal(signal.SIGALRM, functools.partial(_time_out, seconds, setting))
                signal.setitimer(signal.ITIMER_REAL, seconds)

        def show(message: wire.FromWorker) -> None:
            allow(limits.response_timeout_s, "responseTimeout")
            _show(plan, message)

        is_loaded = False
        try:
            allow(limits.startup_timeout_s, "startupTimeout")
            runner = Runner(load, show)
            runner.on_error = _debug if arguments.pdb else None
            runner.warm_up()
            is_loaded = True
            allow(limits.response_timeout_s, "responseTimeout")
            succeeded = [_run(runner, kind, request, show) for request in requests]
        except WorkerBroken as broken:
            _report("The model", broken.diagnosis)
            return 1
        except (Exception, SystemExit) as error:
            if is_loaded:  # Not the handler's, which the runner catches, but such as a closed pipe.
                raise
            _report("Loading", diagnose(error, Path(load.model_dir)))
            if arguments.pdb:
                _debug(error)
            return 1
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return 0 if all(succeeded) else 1


def _time_out(seconds: float, setting: str, *_: object) -> None:
    raise HandlerError(
        f"The handler was still at work after its {setting} of {seconds:g} s. "
        "If it is only slow, raise that in model-config.yaml."
    )


def _read(name: str, content_type: str | None) -> wire.Request:
    try:
        return sample_request(Path("/dev/stdin" if name == "-" else name), content_type)
    except OSError as error:
        raise BadRequest(
            f"Cannot read the input {name!r}: {error.strerror}. Give a file, or - and pipe it in."
        ) from error


async def _prepare(arguments: argparse.Namespace, settings: Settings, scratch: Path) -> Plan:
    sources = Sources(settings, scratch)
    source = await sources.open(arguments.model, Origin.OPERATOR, settings.model_store)
    keys = {"handlerName": arguments.handler} if arguments.handler else {}
    plan = await plan_source(source, settings, None, keys)
    for warning in plan.resolved.warnings:
        logging.getLogger("mserve").warning("%s", warning)
    if plan.requirements_file and settings.install_py_dep_per_model:
        environment = Path(await python_for(plan.load.name, plan.requirements_file)).parent.parent
        sys.path[:0] = map(str, environment.glob("lib/python*/site-packages"))
    gpus = allowed_gpus(plan.resolved.settings, len(Gpus(settings.number_of_gpu)))
    return replace(plan, load=msgspec.structs.replace(plan.load, gpu_id=next(iter(gpus), None)))


def _as_tensors(request: wire.Request, plan: Plan) -> None:
    """A Triton model's input is the JSON of the Open Inference Protocol, and so is its output."""
    infer = read_request(bytes(request.body or b""), None)
    infer.streams = infer.as_json = True
    for output in infer.outputs:
        output.as_json = True
    request.body, request.content_type = messages.encode(infer), messages.CONTENT_TYPE
    assert plan.check_input
    plan.check_input(request)


def _run(runner: Runner, kind: wire.Kind, request: wire.Request, show: Send) -> bool:
    while True:
        done = runner.run(wire.Batch(0, kind, [request]))
        show(done)
        reply = done.replies[0]
        if reply.final:
            break
        request = wire.Request(request.id, headers=request.headers)  # Continuous batching.
    if reply.error is not None or reply.status >= 400:
        cause = done.failure or Diagnosis(reply.error or "The handler set that status.")
        _report(f"{request.id}, with status {reply.status},", cause)
        return False
    if not reply.body.endswith(b"\n") and "octet-stream" not in reply.headers["Content-Type"]:
        print(flush=True)
    return True


def _show(plan: Plan, message: wire.FromWorker) -> None:
    if isinstance(message, wire.Parts | wire.Done):
        body, load = message.replies[0].body, plan.load
        if plan.tensors and body:
            response = messages.decode_response(body)
            text = response.error and response.error.encode()
            body = (text or write_response(response, "", load.name, load.version)[0]) + b"\n"
        sys.stdout.flush()
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()


def _report(what: str, cause: Diagnosis) -> None:
    print(f"{cause.traceback}\n{what} failed. {cause}".lstrip(), file=sys.stderr)


def _debug(error: BaseException) -> None:
    import pdb

    traceback.print_exception(error)
    pdb.post_mortem(error.__traceback__)

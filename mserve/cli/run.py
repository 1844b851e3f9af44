"""`mserve run`: a worker's own code, but in this process, so that debuggers work."""

import argparse
import asyncio
import logging
import sys
import tempfile
import traceback
from pathlib import Path

import msgspec

from mserve import wire
from mserve.config.load import load_settings
from mserve.config.settings import Settings
from mserve.errors import BadRequest
from mserve.gpus import Gpus
from mserve.models.plan import plan_model
from mserve.models.requirements import python_for
from mserve.models.sources import Origin, Sources
from mserve.supervision.placement import allowed_gpus
from mserve.worker.call import WorkerBroken
from mserve.worker.runner import Runner
from mserve.worker.samples import sample_request
from mserve_handlers.diagnosis import Diagnosis, diagnose


def main(arguments: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    config = load_settings({}, arguments.ts_config, use_saved_state=False)
    # Read before the handler's folder becomes the working folder.
    requests = [_read(name, arguments.content_type) for name in arguments.inputs]
    kind = wire.Kind.EXPLAIN if arguments.explain else wire.Kind.PREDICT
    with tempfile.TemporaryDirectory(prefix="mserve-run-") as scratch:
        load = asyncio.run(_prepare(arguments, config.settings, Path(scratch).resolve()))
        try:
            runner = Runner(load, _show)
            runner.on_error = _debug if arguments.pdb else None
            runner.warm_up()
            succeeded = [_run(runner, kind, request) for request in requests]
        except WorkerBroken as broken:
            _report("The model", broken.diagnosis)
            return 1
        except Exception as error:
            _report("Loading", diagnose(error, Path(load.model_dir)))
            if arguments.pdb:
                _debug(error)
            return 1
    return 0 if all(succeeded) else 1


def _read(name: str, content_type: str | None) -> wire.Request:
    try:
        return sample_request(Path("/dev/stdin" if name == "-" else name), content_type)
    except OSError as error:
        raise BadRequest(
            f"Cannot read the input {name!r}: {error.strerror}. Give a file, or - and pipe it in."
        ) from error


async def _prepare(arguments: argparse.Namespace, settings: Settings, scratch: Path) -> wire.Load:
    sources = Sources(settings, scratch)
    source = await sources.open(arguments.model, Origin.OPERATOR, settings.model_store)
    keys = {"handlerName": arguments.handler} if arguments.handler else {}
    plan = plan_model(source, settings, None, keys)
    for warning in plan.resolved.warnings:
        logging.getLogger("mserve").warning("%s", warning)
    if plan.requirements_file and settings.install_py_dep_per_model:
        environment = Path(await python_for(plan.load.name, plan.requirements_file)).parent.parent
        sys.path[:0] = map(str, environment.glob("lib/python*/site-packages"))
    gpus = allowed_gpus(plan.resolved.settings, len(Gpus(settings.number_of_gpu)))
    return msgspec.structs.replace(plan.load, gpu_id=next(iter(gpus), None))


def _run(runner: Runner, kind: wire.Kind, request: wire.Request) -> bool:
    while True:
        done = runner.run(wire.Batch(0, kind, [request]))
        _show(done)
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


def _show(message: wire.FromWorker) -> None:
    if isinstance(message, wire.Parts | wire.Done):
        sys.stdout.flush()
        sys.stdout.buffer.write(message.replies[0].body)
        sys.stdout.buffer.flush()


def _report(what: str, cause: Diagnosis) -> None:
    print(f"{cause.traceback}\n{what} failed. {cause}".lstrip(), file=sys.stderr)


def _debug(error: BaseException) -> None:
    import pdb

    traceback.print_exception(error)
    pdb.post_mortem(error.__traceback__)

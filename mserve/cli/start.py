"""`mserve start`."""

import argparse
import logging
from collections.abc import Callable

import uvloop

from mserve import logs
from mserve.cli.flags import load_config
from mserve.config.address import Address
from mserve.errors import ConfigError, ServeError
from mserve.server import Launch, Started, serve

log = logging.getLogger("mserve")

_SHOWN_MODELS = 5


def main(arguments: argparse.Namespace) -> int:
    config = load_config(arguments)
    if arguments.plugins_path:
        raise ConfigError("--plugins-path is for Java plugins, which mserve cannot run. Remove it.")
    if arguments.log_config or arguments.cpp_log_config:
        config.warnings.append("--log-config has no effect. Use log_level and log_format.")
    launch = Launch(config, bool(arguments.models), not arguments.ncs, arguments.reload)
    # Edits that fail to load are shown as they happen, so --reload stays attached.
    attached = arguments.foreground or arguments.reload
    logs.configure(config.settings, console=attached)

    def run(announce: Callable[[str], None]) -> int:
        try:
            uvloop.run(serve(launch, lambda started: announce(_summary(started))))
        except ServeError as error:
            log.error("%s", error)
            return 1
        return 0

    if attached:
        return run(lambda summary: log.info("%s", summary))
    from mserve.cli.background import run_in_background

    return run_in_background(run, config.settings.log_location)


def _summary(started: Started) -> str:
    lines = ["Model server started."]
    listeners = {**started.addresses, **started.grpc_addresses}
    width = max(map(len, listeners)) + 2
    lines += (f"  {api + ':':{width}}{address}" for api, address in listeners.items())
    if started.failed:
        lines.append(f"Failed to load: {', '.join(started.failed)}. The cause is above.")
    key = " -H 'Authorization: Bearer KEY'" if started.needs_keys else ""
    if started.ready:
        lines.append("Send requests to:")
    for name in started.ready[:_SHOWN_MODELS]:
        path, body = f"predictions/{name}", "FILE"
        if name in started.take_tensors:
            path, body = f"v2/models/{name}/infer -X POST", "REQUEST.json"
        lines.append(f"  curl {_target(started.addresses['inference'])}/{path}{key} -T {body}")
    if len(started.ready) > _SHOWN_MODELS:
        lines.append(f"  and {len(started.ready) - _SHOWN_MODELS} more models.")
    if started.key_file:
        lines.append(f"The keys are in {started.key_file}.")
    return "\n".join(lines)


def _target(address: Address) -> str:
    is_unix = address.scheme == "unix"
    return f"--unix-socket {address.path} http://localhost" if is_unix else str(address)

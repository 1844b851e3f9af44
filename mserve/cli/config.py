"""`mserve config`."""

import argparse
import asyncio
import sys
from collections.abc import Sequence

from mserve.cli.flags import load_config
from mserve.cli.outcome import scratch_folder
from mserve.config.load import Loaded
from mserve.config.schema import Row
from mserve.logs import printable
from mserve.models.plan import plan_source
from mserve.models.sources import Origin, Sources
from mserve.models.startup import wanted_models

_VALUE_COLUMN = 40


def main(arguments: argparse.Namespace) -> int:
    config = load_config(arguments)
    _show("Server", config.rows(), config.warnings)
    if arguments.models:
        with scratch_folder("config") as scratch:
            asyncio.run(_show_models(config, Sources(config.settings, scratch)))
    return 0


async def _show_models(config: Loaded, sources: Sources) -> None:
    settings = config.settings
    for item in wanted_models(settings, None, named_by_flag=True).snapshot.models:
        source = await sources.open(item.url, Origin.OPERATOR, settings.model_store)
        plan = await plan_source(source, settings, item.name or None, item.keys)
        await source.close()
        title = f"\nModel {plan.load.name} {plan.load.version}"
        _show(title, plan.resolved.rows(), plan.resolved.warnings)


def _show(title: str, rows: Sequence[Row], warnings: Sequence[str]) -> None:
    width = max(len(key) for key, _, _ in rows)
    print(title)
    for key, value, origin in rows:
        print(printable(f"  {key:{width}}  {value:{_VALUE_COLUMN}}  {origin}"))
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)

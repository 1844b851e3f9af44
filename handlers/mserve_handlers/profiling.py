"""Two ways to see where a handler's time goes: a gauge for each method, and torch's profiler."""

import functools
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

logger = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")


def timed(func: Callable[P, R]) -> Callable[P, R]:
    """Record a method's time as `ts_handler_<name>`, if the config has `handler.profile: true`."""

    @functools.wraps(func)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        context: Any = getattr(args[0], "context", None)
        section = (getattr(context, "model_yaml_config", None) or {}).get("handler")
        if not (isinstance(section, dict) and section.get("profile")):
            return func(*args, **kwargs)
        start_ms = _settled_clock_ms()
        result = func(*args, **kwargs)
        context.metrics.add_time(f"ts_handler_{func.__name__}", _settled_clock_ms() - start_ms)
        return result

    return wrapper


def _settled_clock_ms() -> float:
    # A GPU is still working when the call that gave it the work returns.
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() * 1000


def profiler_is_on() -> bool:
    return os.environ.get("ENABLE_TORCH_PROFILER", "").lower() not in ("", "0", "false")


@contextmanager
def torch_profiler(model_name: str, arguments: dict[str, Any]) -> Iterator[Any]:
    from torch import profiler

    arguments = dict(arguments or {"record_shapes": True})
    if "on_trace_ready" not in arguments:
        folder = Path(tempfile.gettempdir(), "pytorch_profiler", model_name)
        arguments["on_trace_ready"] = profiler.tensorboard_trace_handler(str(folder))
        logger.info("Writing a profiler trace to %s", folder)
    with profiler.profile(**arguments) as profile:
        yield profile
    logger.info("%s", profile.key_averages().table(sort_by="cpu_time_total", row_limit=10))

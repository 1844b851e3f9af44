"""The parts of TorchServe's `ts` package that mserve leaves out, and what to use instead."""

from mserve_handlers.builtin import UNSUPPORTED

_ENGINE = "mserve has no {} integration. Call that library from a handler of your own."
_DALI = _ENGINE.format("NVIDIA DALI")
_DISTRIBUTED = _ENGINE.format("DeepSpeed or PiPPy")
_SERVER = "it is a part of TorchServe's own server. Use `mserve start`, or MockContext in a test."
_HOST_METRICS = "the server exports the host's metrics itself. Remove the import."
_METRICS_CACHE = "the server makes the metrics cache. Use context.metrics."

_REASONS = {
    **{f"ts.torch_handler.{name}": _ENGINE.format(engine) for name, engine in UNSUPPORTED.items()},
    "ts.torch_handler.dali_handler": _DALI,
    "ts.handler_utils.preprocess": _DALI,
    "ts.torch_handler.distributed": _DISTRIBUTED,
    "ts.handler_utils.distributed": _DISTRIBUTED,
    "ts.torch_handler.densenet_handler": "it was an example. Extend ImageClassifier instead.",
    "ts.torch_handler.request_envelope": (
        "the server applies envelopes. Set service_envelope, "
        "or call mserve_handlers.envelopes.wrap in a test."
    ),
    "ts.launcher": _SERVER,
    "ts.llm_launcher": _SERVER,
    "ts.model_loader": _SERVER,
    "ts.model_server": _SERVER,
    "ts.model_service_worker": _SERVER,
    "ts.metrics.metric_collector": _HOST_METRICS,
    "ts.metrics.process_memory_metric": _HOST_METRICS,
    "ts.metrics.system_metrics": _HOST_METRICS,
    "ts.metrics.metric_cache_yaml_impl": _METRICS_CACHE,
}


class UnsupportedModules:
    """An import finder that refuses these modules with a reason, not as if they were misspelt."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> None:
        if fullname in _REASONS:
            raise ImportError(f"{fullname} is not supported: {_REASONS[fullname]}")

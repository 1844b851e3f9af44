"""The class that most handlers extend. Its names, private ones included, are TorchServe's."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mserve_handlers import compiling, onnx_models, pt2, weights
from mserve_handlers.context import Context, is_describe, is_explain, reindexed
from mserve_handlers.devices import claim_device
from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.labels import LABELS_FILE, load_label_mapping
from mserve_handlers.profiling import profiler_is_on, timed, torch_profiler
from mserve_handlers.rows import json_payload, payload


class BaseHandler:
    """Loads the archive's model. Each batch goes through preprocess, inference and postprocess."""

    # Defaults live on the class, since many subclasses skip this constructor or `initialize`.
    model: Any = None
    mapping: dict[str, str] | None = None
    device: torch.device | None = None
    map_location: str | None = None
    initialized = False
    context: Any = None
    manifest: Any = None
    model_pt_path: str | None = None
    explain = False
    target = 0

    @functools.cached_property
    def model_yaml_config(self) -> dict[str, Any]:
        return {}

    @functools.cached_property
    def profiler_args(self) -> dict[str, Any]:
        return {}

    def initialize(self, context: Context) -> None:
        self.manifest = context.manifest
        self.model_yaml_config = getattr(context, "model_yaml_config", None) or {}
        self.device = claim_device(context.system_properties.get("gpu_id"))
        self.map_location = self.device.type

        model_dir = Path(context.system_properties["model_dir"])
        options = pt2.compile_options(self.model_yaml_config)
        self.model = self.__load_model(model_dir, self.device)
        if options is not None:
            self.model = compiling.compile_or_keep(self.model, options)
            # The worker runs sample requests before it is ready, and they need no guess.
            if not self.model_yaml_config.get("warmupFiles"):
                compiling.warm_up(self.model)
        self.mapping = load_label_mapping(model_dir / LABELS_FILE)
        self.initialized = True

    def handle(self, data: list[Any], context: Context) -> Any:
        return respond(self, data, context, functools.partial(_predict, self))

    @timed
    def preprocess(self, data: Any) -> Any:
        """Stack the requests, each of them a JSON number or array, into one tensor."""
        if isinstance(data, list):
            data = [json_payload(row) for row in data]
        return as_tensor(data).to(self.device)

    @timed
    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if onnx_models.is_session(self.model):
            return onnx_models.run_session(self.model, data, *args)
        with torch.inference_mode():
            return self.model(data.to(self.device), *args, **kwargs)

    @timed
    def postprocess(self, data: Any) -> Any:
        return data.tolist()

    def explain_handle(self, data_preprocess: Any, raw_data: list[Any]) -> Any:
        if len(raw_data) > 1:
            return _explain(self, raw_data)
        row = raw_data[0]
        target = row.get("target") if isinstance(row, dict) else None
        return self.get_insights(data_preprocess, payload(row), target or 0)

    def get_insights(self, data: Any, raw: Any, target: Any = 0, /) -> Any:
        """Explain one request, given its preprocessed and raw forms. Returns a list of one."""
        raise PredictionException(
            f"This model gives no explanations: {type(self).__name__} has no get_insights().", 400
        )

    def describe_handle(self) -> Any:
        """What the management API shows as `customizedMetadata`."""
        return None

    def get_device(self) -> torch.device | None:
        return self.device

    def _is_explain(self) -> bool:
        asked = bool(self.context) and is_explain(self.context)
        # Never cleared, because some handlers use the attribute as a setting of their own.
        self.explain = self.explain or asked
        return asked

    def _is_describe(self) -> bool:
        return bool(self.context) and is_describe(self.context)

    def _infer_with_profiler(self, data: list[Any]) -> tuple[Any, Any]:
        with torch_profiler(self.context.model_name, self.profiler_args) as profile:
            if self._is_explain():
                with torch.profiler.record_function("explain"):
                    return _explain(self, data), profile
            for stage in ("preprocess", "inference", "postprocess"):
                with torch.profiler.record_function(stage):
                    data = getattr(self, stage)(data)
            return data, profile

    def _load_pickled_model(self, model_dir: str, model_file: str, model_pt_path: Any) -> Any:
        state = Path(model_pt_path) if model_pt_path else None
        return weights.load_eager(Path(model_dir, model_file), state, self.device)

    def _load_torchscript_model(self, model_pt_path: str) -> Any:
        return weights.load_torchscript(Path(model_pt_path), self.device)

    def _load_torch_export_aot_compile(self, model_so_path: str) -> Any:
        return weights.load_shared_library(Path(model_so_path), self.device)

    def _use_torch_export_aot_compile(self) -> bool:
        return pt2.allows_aot_compile(self.model_yaml_config)

    # The name is mangled because subclasses often have a `_load_model` of their own.
    def __load_model(self, model_dir: Path, device: torch.device) -> Any:
        files = (self.manifest or {}).get("model", {})
        name = files.get("serializedFile")
        path = self.model_pt_path = str(model_dir / name) if name else None
        if files.get("modelFile"):
            model = self._load_pickled_model(str(model_dir), files["modelFile"], path)
            model.to(device)
        elif path is None:
            raise HandlerError(
                "The archive names no model to load. Package it with --serialized-file or "
                "--model-file, or load the model in your own initialize()."
            )
        elif path.lower().endswith(".onnx"):
            return onnx_models.setup_ort_session(path, self.map_location)
        elif path.lower().endswith(".pt2"):
            return weights.load_pt2(Path(path), device)
        elif path.lower().endswith(".so"):
            if not self._use_torch_export_aot_compile():
                raise HandlerError(
                    f"To load {name}, put 'pt2: {{export: {{aot_compile: true}}}}' in the "
                    "model's config file."
                )
            return self._load_torch_export_aot_compile(path)
        else:
            model = self._load_torchscript_model(path)
        model.eval()
        return model


# These are functions so that no subclass overrides one by choosing the same name.


def respond(
    handler: BaseHandler, data: list[Any], context: Context, predict: Callable[[list[Any]], Any]
) -> Any:
    """Describe, explain or predict, as the batch asks, and record the time taken."""
    start_s = time.perf_counter()
    handler.context = context
    if handler._is_describe():
        results = [handler.describe_handle()]
    elif profiler_is_on():
        results, _ = handler._infer_with_profiler(data)
    elif handler._is_explain():
        results = _explain(handler, data)
    else:
        results = predict(data)
    context.metrics.add_time("HandlerTime", round((time.perf_counter() - start_s) * 1000, 2))
    return results


def as_tensor(values: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    try:
        return torch.as_tensor(values, dtype=dtype)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise PredictionException(
            f"The input must be an array of numbers with rows of equal length: {error}.", 400
        ) from error


def _predict(handler: BaseHandler, data: list[Any]) -> Any:
    return handler.postprocess(handler.inference(handler.preprocess(data)))


def _explain(handler: BaseHandler, data: list[Any]) -> Any:
    """One request at a time, because `get_insights` takes one input and one target."""
    if len(data) == 1:
        return handler.explain_handle(handler.preprocess(data), data)
    results = []
    for index, row in enumerate(data):
        with reindexed(handler.context, [index]):
            own = _explain(handler, [row])
        if not isinstance(own, list) or len(own) != 1:
            raise HandlerError(f"get_insights() must return a list of one, not {own!r:.80}.")
        results += own
    return results

"""A context for unit tests of handlers, which needs no server and no archive."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mserve_handlers.context import Context, RequestProcessor
from mserve_handlers.yaml_files import get_yaml_config


class _AnyNumberOfRequests(list[RequestProcessor]):
    def __getitem__(self, index: Any) -> Any:
        while isinstance(index, int) and len(self) <= index:
            self.append(RequestProcessor({}))
        return super().__getitem__(index)


class MockContext(Context):
    """Suits a batch of any size. Set `explain` to ask for explanations.

    What the handler streams is kept in `parts`, as pairs of a request's id and a part.
    """

    def __init__(
        self,
        model_pt_file: str | None = "model.pt",
        model_dir: str | os.PathLike[str] = ".",
        model_file: str | None = "model.py",
        gpu_id: int | str | None = "0",
        model_name: str = "mnist",
        model_yaml_config_file: str | None = None,
    ) -> None:
        import torch

        model = {"modelName": model_name, "serializedFile": model_pt_file, "modelFile": model_file}
        manifest = {"model": {key: value for key, value in model.items() if value}}
        gpu = int(gpu_id) if gpu_id is not None and torch.cuda.is_available() else None
        super().__init__(model_name, os.fspath(model_dir), manifest, 1, gpu)
        if model_yaml_config_file:
            self.model_yaml_config = get_yaml_config(Path(model_dir, model_yaml_config_file))
        self.explain = False
        self.parts: list[tuple[str, Any]] = []
        self.request_processor = _AnyNumberOfRequests()
        self.request_ids = _AnyRequestIds({0: "request-0"})
        self.send_parts = self._keep_parts

    def get_request_header(self, idx: int, key: str) -> Any:
        if key == "explain" and self.explain:
            return "True"
        return super().get_request_header(idx, key)

    def _keep_parts(
        self, results: Sequence[Any], request_ids: Mapping[int, str], status: int, phrase: str
    ) -> None:
        self.parts += [(request_id, results[idx]) for idx, request_id in request_ids.items()]


class _AnyRequestIds(dict[int, str]):
    def __missing__(self, index: int) -> str:
        return f"request-{index}"

"""A model version as the management API shows it."""

from typing import Any

import msgspec

from mserve.api.keys import iso
from mserve.config.model_settings import MODEL_SPECS
from mserve.gpus import Gpus
from mserve.models.incidents import Incident
from mserve.models.model import Model, ModelState
from mserve.supervision.worker import WorkerProcess, WorkerState


def describe(model: Model, gpus: Gpus) -> dict[str, Any]:
    settings = {key: getattr(model.settings, spec.attribute) for key, spec in MODEL_SPECS.items()}
    parallel = model.settings.parallel_type
    waiting = model.dispatcher.waiting
    fields = {
        "modelName": model.name,
        "modelVersion": model.version,
        "modelUrl": model.source.url,
        "runtime": model.plan.runtime,
        "status": model.state.name,
        "lastFailure": _incident(model.last_failure) if model.last_failure else None,
        **{key: _whole_if_possible(value) for key, value in settings.items() if value != ()},
        "minWorkers": model.min_workers,
        "maxWorkers": model.max_workers,
        "trafficShare": model.traffic_share,
        "deviceType": "gpu" if model.pool.gpus else "cpu",
        "parallelType": "" if parallel == "none" else parallel,
        "parallelLevel": 0 if parallel == "none" else model.settings.devices_per_worker,
        "torchrun": None,
        "stateful": model.settings.sequence_batching,
        "loadedAtStartup": model.loaded_at_startup,
        "workers": [_worker(worker, gpus) for worker in model.pool.workers],
        "jobQueueStatus": {
            "remainingCapacity": max(0, model.settings.job_queue_size - waiting),
            "pendingRequests": waiting,
        },
    }
    return {key: value for key, value in fields.items() if value is not None}


def describe_unopened(name: str, url: str, reason: str) -> dict[str, Any]:
    return {
        "modelName": name,
        "modelUrl": url,
        "status": ModelState.FAILED.name,
        "lastFailure": {"summary": reason},
        "workers": [],
    }


def _incident(incident: Incident) -> dict[str, Any]:
    fields = msgspec.structs.asdict(incident.diagnosis)
    del fields["recurrence"]
    return {"time": iso(incident.at)} | {key: value for key, value in fields.items() if value}


def _worker(worker: WorkerProcess, gpus: Gpus) -> dict[str, Any]:
    fields = {
        "id": str(worker.number),
        "startTime": iso(worker.started_at),
        "status": worker.state.name,
        "memoryUsage": worker.memory_bytes,
        "pid": worker.pid or 0,
        "gpu": bool(worker.gpu_ids),
        "gpuUsage": " ".join(_gpu_usage(gpu_id, gpus) for gpu_id in worker.gpu_ids) or "N/A",
        "device": worker.device,
    }
    if gpu_bytes := worker.gpu_memory_bytes(gpus):
        fields["gpuMemoryUsage"] = gpu_bytes
    if worker.state is WorkerState.LOADING and worker.loading_at:
        fields["loadingAt"] = worker.loading_at
    return fields


def _gpu_usage(gpu_id: int, gpus: Gpus) -> str:
    if (usage := gpus.usage(gpu_id)) is None:
        return f"gpuId::{gpu_id}"
    return (
        f"gpuId::{gpu_id} utilization.gpu [%]::{usage.utilisation_percent} % "
        f"memory.used [MiB]::{usage.used_bytes >> 20} MiB"
    )


def _whole_if_possible(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value

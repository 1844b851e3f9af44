"""Every per-model setting, and how a model's sources of settings combine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from mserve.config import kinds
from mserve.config.schema import Row, is_blank, nearest, quoted, rows_of, setting, specs_of, spelled
from mserve.config.settings import SERVER_SPECS, Settings
from mserve.config.snapshot import RECORD_KEYS
from mserve.config.torchrun import TORCHRUN, Torchrun
from mserve.errors import ConfigError

_MILLISECONDS = kinds.integer(0, unit="milliseconds")
MAX_WORKERS = 1024
_WORKERS = kinds.integer(0, MAX_WORKERS)


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    min_workers: int | None = setting(
        _WORKERS,
        None,
        "The workers to keep running. Unset, it is `default_workers_per_model`.",
        key="minWorkers",
        section="Workers",
    )
    max_workers: int | None = setting(
        _WORKERS,
        None,
        "The most workers under load. Unset, it is `minWorkers`, or else the usable cores.",
        key="maxWorkers",
    )
    scale_up_after_ms: int = setting(
        _MILLISECONDS,
        25,
        "Add workers while requests queue for longer than this, beyond the batch delay.",
        key="scaleUpQueueTime",
    )
    scale_down_after_s: float = setting(
        kinds.SECONDS,
        15,
        "Remove workers that have been spare for this long.",
        key="scaleDownDelay",
    )
    sleep_after_s: float = setting(
        kinds.duration("seconds", allow_zero=True),
        0,
        "End all workers after this long without a request, until the next one. 0 is never.",
        key="sleepAfter",
    )
    traffic_share: int = setting(
        kinds.integer(0, 100, unit="percent"),
        0,
        "The share of requests without a version that this version takes from the default.",
        key="trafficShare",
    )
    device_type: Literal["cpu", "gpu"] | None = setting(
        kinds.choice("cpu", "gpu", aliases={"cuda": "gpu"}),
        None,
        "Where workers run. Unset, on a GPU if there is one.",
        key="deviceType",
    )
    device_ids: tuple[int, ...] = setting(
        kinds.DEVICE_IDS, (), "The GPUs that this model may use. Unset, any.", key="deviceIds"
    )
    parallel_type: Literal["tp", "pp", "pptp", "custom", "none"] = setting(
        kinds.choice("tp", "pp", "pptp", "custom", "none"),
        "none",
        "Give each worker several devices: as processes under torchrun, or with `custom` in one.",
        key="parallelType",
    )
    parallel_level: int = setting(
        kinds.integer(0, 1024), 0, "How many devices that is.", key="parallelLevel"
    )
    torchrun: Torchrun | None = setting(  # noqa: RUF009
        TORCHRUN,
        None,
        "`nproc-per-node` (in place of `parallelLevel`), `rdzv-backend`, `rdzv-endpoint` and "
        "`OMP_NUMBER_THREADS`.",
        key="torchrun",
    )
    handler_name: str | None = setting(
        kinds.TEXT, None, "A handler to serve with in place of the manifest's.", key="handlerName"
    )
    warmup_files: tuple[str, ...] = setting(
        kinds.ARCHIVE_FILES,
        (),
        "Sample requests that each worker runs before it is ready.",
        key="warmupFiles",
    )
    max_requests_per_worker: int = setting(
        kinds.integer(0),
        0,
        "Replace a worker after this many requests. 0 is never.",
        key="maxRequestsPerWorker",
    )
    max_worker_memory_mb: int = setting(
        kinds.integer(0, unit="megabytes"),
        0,
        "Replace a worker whose memory grows past this. 0 is never.",
        key="maxWorkerMemoryMB",
    )
    use_venv: bool = setting(
        kinds.BOOLEAN,
        False,
        "Changes nothing: a model's requirements are always installed apart from the server's.",
        key="useVenv",
    )

    batch_size: int = setting(
        kinds.integer(1),
        1,
        "The most requests that the handler gets at once.",
        key="batchSize",
        section="Batching and queueing",
    )
    max_batch_delay_ms: int = setting(
        _MILLISECONDS,
        100,
        "The longest wait for a batch to fill. 0 is no wait.",
        key="maxBatchDelay",
    )
    job_queue_size: int = setting(
        kinds.integer(1),
        Settings.job_queue_size,
        "The most requests that may wait.",
        key="jobQueueSize",
    )
    use_job_ticket: bool = setting(
        kinds.BOOLEAN, False, "Refuse a request unless a worker is idle.", key="useJobTicket"
    )
    continuous_batching: bool = setting(
        kinds.BOOLEAN,
        False,
        "Let requests join and leave a batch between steps of generation.",
        key="continuousBatching",
    )
    async_communication: bool = setting(
        kinds.BOOLEAN,
        False,
        "Call an `async def handle` for many requests at once.",
        key="asyncCommunication",
    )
    overlap_steps: bool = setting(
        kinds.BOOLEAN,
        False,
        "Run `preprocess`, `inference` and `postprocess` side by side, on successive batches.",
        key="overlapSteps",
    )
    max_concurrency: int = setting(
        kinds.integer(1), 256, "The most requests at once in such a worker.", key="maxConcurrency"
    )

    response_timeout_s: float = setting(
        kinds.SECONDS,
        Settings.default_response_timeout_s,
        "How long one attempt may go without a reply before its worker is replaced.",
        key="responseTimeout",
        section="Timeouts and retries",
    )
    startup_timeout_s: float = setting(
        kinds.SECONDS,
        Settings.default_startup_timeout_s,
        "How long a worker may take to load.",
        key="startupTimeout",
    )
    client_timeout_ms: int = setting(
        _MILLISECONDS,
        0,
        "A request's whole deadline, with queueing and retries. 0 is none.",
        key="clientTimeoutInMills",
    )
    max_retry_timeout_s: float = setting(
        kinds.duration("seconds", allow_zero=True),
        300,
        "How long to keep restarting workers that fail to load.",
        key="maxRetryTimeoutInSec",
    )
    replay_requests: bool = setting(
        kinds.BOOLEAN,
        True,
        "Run a request again if its batch fails or its worker dies. Set it to false for a "
        "handler with side effects.",
        key="replayRequests",
    )

    sequence_batching: bool = setting(
        kinds.BOOLEAN,
        False,
        "Send all requests of a sequence to one worker, in order.",
        key="sequenceBatching",
        section="Sequences",
    )
    sequence_max_idle_ms: int = setting(
        _MILLISECONDS,
        0,
        "End a sequence that is idle for this long. 0 is never.",
        key="sequenceMaxIdleMSec",
    )
    sequence_timeout_ms: int = setting(
        _MILLISECONDS,
        0,
        "End a sequence that has lasted this long. 0 is never.",
        key="sequenceTimeoutMSec",
    )
    max_num_sequence: int = setting(
        kinds.integer(1),
        1,
        "The most sequences open at once, if above `batchSize` times the workers.",
        key="maxNumSequence",
    )
    max_sequence_job_queue_size: int = setting(
        kinds.integer(1),
        1,
        "The most requests that may wait in one sequence.",
        key="maxSequenceJobQueueSize",
    )

    @property
    def devices_per_worker(self) -> int:
        if self.parallel_type == "none":
            return 1
        return (self.torchrun and self.torchrun.processes) or self.parallel_level or 1


MODEL_SPECS = specs_of(ModelSettings)
MODEL_KEYS = tuple(MODEL_SPECS)

SERVER_WIDE_DEFAULTS = {
    "minWorkers": "default_workers_per_model",
    "jobQueueSize": "job_queue_size",
    "responseTimeout": "default_response_timeout",
    "startupTimeout": "default_startup_timeout",
}

# TorchServe's ways of leaving a setting unset, which archives and deployments rely on.
_UNSET_AT_ZERO_IN_YAML = ("minWorkers", "maxWorkers", "jobQueueSize")
_UNSET_AT_ZERO_IN_BLOCK = (
    *_UNSET_AT_ZERO_IN_YAML,
    "batchSize",
    "responseTimeout",
    "startupTimeout",
)


@dataclass(frozen=True)
class ResolvedModel:
    settings: ModelSettings
    warnings: list[str]
    origins: Mapping[str, str]

    def rows(self) -> list[Row]:
        return rows_of(self.settings, MODEL_SPECS, self.origins)


def resolve_model_settings(
    settings: Settings,
    name: str,
    version: str,
    *,
    document: Mapping[str, Any],
    handler_defaults: Mapping[str, Any],
    overrides: Mapping[str, Any],
) -> ResolvedModel:
    """Takes each key from the strongest source that gives it. Raises ConfigError."""
    warnings: list[str] = []
    model = f"{name} {version}"
    versions = settings.models.get(name, {})
    if versions and version not in versions:
        warnings.append(
            f"The models block has no effect on {model}: "
            f"it names only version {', '.join(map(quoted, versions))}."
        )
    weakest_first = {
        "the handler": parse_model_keys(handler_defaults, f"The handler of {model}", warnings),
        **_server_wide_defaults(settings),
        # Its warnings were given when the server's settings were loaded.
        "the models block": parse_block_entry(versions.get(version, {}), model, []),
        "model-config.yaml": _parse_document(document, f"model-config.yaml of {model}", warnings),
        "the API or saved state": parse_model_keys(overrides, f"Model {model}", warnings),
    }
    values = {key: value for keys in weakest_first.values() for key, value in keys.items()}
    origins = {key: origin for origin, keys in weakest_first.items() for key in keys}
    notes = _reconcile_workers(values, origins, list(weakest_first))
    if values.get("deviceType") == "cpu" and values.get("deviceIds"):
        notes.append("deviceIds has no effect, because deviceType is cpu.")
    _refuse_clashing_modes(values, model)
    if values.get("parallelType", "none") == "none":
        unused = [key for key in ("parallelLevel", "torchrun") if values.get(key)]
        notes += (f"{key} has no effect without parallelType." for key in unused)
    warnings += (f"Model {model}: {note}" for note in notes)
    attributes = {MODEL_SPECS[key].attribute: value for key, value in values.items()}
    return ResolvedModel(ModelSettings(**attributes), warnings, origins)


def parse_model_keys(keys: Mapping[str, Any], where: str, warnings: list[str]) -> dict[str, Any]:
    """The settings among `keys`, parsed. Each key that has no effect draws a warning."""
    values = {}
    for written, value in keys.items():
        key = spelled(written, MODEL_KEYS)
        if key is None:
            advice = _advice(written, cutoff=0.7) or ""
            warnings.append(f"{where}: {quoted(written)} is not a model setting. {advice}".strip())
        elif key != written and (key in keys or key in values):
            warnings.append(f"{where}: {quoted(written)} has no effect, because {key} is set too.")
        elif not is_blank(value):
            values[key] = MODEL_SPECS[key].parse(value, where)
    return values


def parse_block_entry(keys: Mapping[str, Any], where: str, warnings: list[str]) -> dict[str, Any]:
    """The settings that the `models` block gives one version."""
    tuning = {key: value for key, value in keys.items() if not spelled(key, RECORD_KEYS)}
    for key, value in list(tuning.items()):
        if isinstance(value, int) and value < 0:
            warnings.append(f"{where}: {quoted(key)} is negative, which counts as not set.")
            del tuning[key]
    tuning = _without_zeros(tuning, _UNSET_AT_ZERO_IN_BLOCK, where, warnings)
    return parse_model_keys(tuning, where, warnings)


def _refuse_clashing_modes(values: Mapping[str, Any], model: str) -> None:
    modes = [key for key in ("asyncCommunication", "overlapSteps") if values.get(key)]
    if values.get("parallelType") in ("tp", "pp", "pptp"):
        modes.append("parallelType")
    if values.get("overlapSteps"):
        modes += (key for key in ("continuousBatching", "sequenceBatching") if values.get(key))
    if len(modes) > 1:
        raise ConfigError(f"Model {model}: {modes[0]} cannot be combined with {modes[1]}.")


def _parse_document(document: Mapping[str, Any], where: str, warnings: list[str]) -> dict[str, Any]:
    ours = {}
    for key, value in document.items():
        if spelled(key, MODEL_KEYS):
            ours[key] = value
        elif str(key).startswith("\xa0"):
            warnings.append(f"{where}: {quoted(key)} is not indented: those are no-break spaces.")
        elif advice := _advice(key, cutoff=0.85):  # Any other key is there for the handler.
            warnings.append(f"{where}: {quoted(key)} is only passed to the handler. {advice}")
    ours = _without_zeros(ours, _UNSET_AT_ZERO_IN_YAML, where, warnings)
    return parse_model_keys(ours, where, warnings)


def _without_zeros(
    keys: Mapping[str, Any], unset_at_zero: tuple[str, ...], where: str, warnings: list[str]
) -> dict[str, Any]:
    zeros = [
        key for key, value in keys.items() if str(value) == "0" and spelled(key, unset_at_zero)
    ]
    warnings += (f"{where}: {key} is 0, which counts as not set." for key in zeros)
    return {key: value for key, value in keys.items() if key not in zeros}


def _advice(key: object, cutoff: float) -> str | None:
    if meant := nearest(key, MODEL_KEYS, cutoff):
        return f"Did you mean {meant}?"
    if meant := nearest(key, SERVER_SPECS, cutoff=0.95):
        return f"The server's {meant} belongs in config.properties."
    return None


def _server_wide_defaults(settings: Settings) -> dict[str, dict[str, Any]]:
    layers = {}
    for model_key, server_key in SERVER_WIDE_DEFAULTS.items():
        spec = SERVER_SPECS[server_key]
        value = getattr(settings, spec.attribute)
        if value is not None and (server_key in settings.given or value != spec.default):
            layers[server_key] = {model_key: value}
    return layers


def _reconcile_workers(
    values: dict[str, Any], origins: dict[str, str], weakest_first: list[str]
) -> list[str]:
    """Makes minWorkers <= maxWorkers. The one from the weaker source gives way; in a tie, max."""
    least, most = values.get("minWorkers"), values.get("maxWorkers")
    if least is None or (most is not None and least <= most):
        return []
    kept, moved = "minWorkers", "maxWorkers"
    if most is not None and weakest_first.index(origins[moved]) > weakest_first.index(
        origins[kept]
    ):
        kept, moved = moved, kept
    values[moved], origins[moved] = values[kept], kept
    if most is None:
        return []
    return [f"maxWorkers ({most}) is below minWorkers ({least}), so {moved} is {values[kept]}."]

"""Every server-wide setting: the keys of config.properties."""

# ruff: noqa: RUF009 (setting() returns a dataclass field)

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mserve.config import kinds
from mserve.config.address import Address
from mserve.config.files import model_versions, parse_json
from mserve.config.kinds import Kind
from mserve.config.schema import setting, specs_of
from mserve.config.snapshot import Snapshot, parse_snapshot

ModelsBlock = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""Per-model keys, by model name and version."""


def _parse_models_block(text: str) -> ModelsBlock:
    block: dict[str, dict[str, Any]] = {}
    for name, version, keys in model_versions(parse_json(text)):
        block.setdefault(name, {})[version] = keys
    return block


def _default_log_folder() -> Path:
    return Path("logs").absolute()


_COUNT = kinds.integer(0)
_COUNT_OR_AUTOMATIC = Kind(_COUNT.expects, lambda value: _COUNT.parse(value) or None)
_PORT = kinds.integer(0, 65535)
_HOST = kinds.matching(
    r"[A-Za-z0-9_.-]+|\[?[0-9A-Fa-f]*:[0-9A-Fa-f]*:[\w:.%]*\]?",
    "a host name or IP address, without a scheme or port",
)
_MILLISECONDS = kinds.integer(0, unit="milliseconds")


@dataclass(frozen=True, kw_only=True)
class Settings:
    inference_address: Address = setting(
        kinds.address(http_port=80, https_port=443),
        Address("http", "127.0.0.1", 8080),
        "Where predictions are served. Port 0 takes any free port.",
        section="Listeners",
    )
    management_address: Address = setting(
        kinds.address(http_port=8081, https_port=8444),
        Address("http", "127.0.0.1", 8081),
        "Where models are managed. If it equals `inference_address`, one listener serves both.",
    )
    metrics_address: Address = setting(
        kinds.address(http_port=8082, https_port=8445),
        Address("http", "127.0.0.1", 8082),
        "Where `/metrics` is served.",
    )
    private_key_file: Path | None = setting(
        kinds.FILE,
        None,
        "The PEM key for https addresses. Without a key, the certificate is self-signed.",
        example="key.pem",
    )
    certificate_file: Path | None = setting(
        kinds.FILE, None, "The PEM certificate chain of `private_key_file`.", example="cert.pem"
    )
    keystore: Path | None = setting(
        kinds.FILE,
        None,
        "A key and certificate in one file, used in place of the PEM files.",
        example="keystore.p12",
    )
    keystore_pass: str = setting(
        kinds.PASSWORD, "changeit", "The password of `keystore`.", secret=True
    )
    keystore_type: str = setting(
        kinds.choice("PKCS12"),
        "PKCS12",
        "The format of `keystore`. `keytool -importkeystore` converts other formats.",
    )
    cors_allowed_origin: str | None = setting(
        kinds.TEXT,
        None,
        "The origin whose pages may call the server from a browser, or `*`.",
        example="https://app.example.com",
    )
    cors_allowed_methods: str | None = setting(
        kinds.TEXT, None, "The methods that those pages may use.", example="GET, POST"
    )
    cors_allowed_headers: str | None = setting(
        kinds.TEXT,
        None,
        "The headers that those pages may send.",
        example="Authorization, Content-Type",
    )

    enable_grpc: bool = setting(
        kinds.BOOLEAN, True, "Serve gRPC, if the `grpc` extra is installed.", section="gRPC"
    )
    grpc_inference_address: str = setting(_HOST, "127.0.0.1", "The host of the inference services.")
    grpc_inference_port: int = setting(_PORT, 7070, "Their port. 0 takes any free port.")
    grpc_management_address: str = setting(
        _HOST, "127.0.0.1", "The host of the management service."
    )
    grpc_management_port: int = setting(
        _PORT, 7071, "Its port. With equal hosts and ports, one listener serves both."
    )
    enable_grpc_ssl: bool = setting(
        kinds.BOOLEAN, False, "Use TLS on both ports, with the certificate of the https addresses."
    )
    grpc_inference_max_connection_age_ms: int | None = setting(
        _MILLISECONDS,
        None,
        "The age at which a connection is asked to reconnect, so that load balancers can move it. "
        "Unset or 0, never.",
        example="300000",
    )
    grpc_inference_max_connection_age_grace_ms: int | None = setting(
        _MILLISECONDS,
        None,
        "How long its calls then have to finish. Unset, for ever.",
        example="30000",
    )
    grpc_management_max_connection_age_ms: int | None = setting(
        _MILLISECONDS, None, "The age, on the management port.", example="300000"
    )
    grpc_management_max_connection_age_grace_ms: int | None = setting(
        _MILLISECONDS, None, "The grace, on the management port.", example="30000"
    )

    model_store: Path | None = setting(
        kinds.FOLDER, None, "The folder of model archives.", section="Models", example="store"
    )
    workflow_store: Path | None = setting(
        kinds.FOLDER,
        None,
        "The folder of workflow archives. Unset, it is `model_store`.",
        example="workflows",
    )
    load_models: tuple[str, ...] = setting(
        kinds.MODEL_LIST,
        (),
        "The models to load at start-up, as for `--models`. `all` loads the whole store, "
        "and `standalone` none.",
        example="all",
        saved=False,
    )
    models: ModelsBlock = setting(
        Kind("JSON: {name: {version: {key: value}}}", _parse_models_block),
        None,
        "Per-model settings, by name and version. It loads nothing.",
        example='{"sentiment": {"1.0": {"minWorkers": 2, "batchSize": 16}}}',
        ts_variable=None,
        factory=dict,
    )
    model_snapshot: Snapshot | None = setting(
        Kind("JSON, as in a snapshot", parse_snapshot),
        None,
        "The models to load at start-up, each with its archive and settings.",
        example='{"models": {"sentiment": {"1.0": {"marName": "sentiment.mar"}}}}',
        saved=False,
        ts_variable=None,
    )
    default_workers_per_model: int | None = setting(
        _COUNT_OR_AUTOMATIC,
        None,
        "Workers for a model that gives no `minWorkers`. Unset or 0, a start-up model gets one "
        "for each GPU, or else one.",
        example="2",
    )
    number_of_cores: int | None = setting(
        kinds.integer(1), None, "The most cores to share out. Unset, all that are usable."
    )
    memory_budget_bytes: int | None = setting(
        kinds.SIZE,
        None,
        "The most memory (PSS) for all processes. Past it, the least recently used model sleeps.",
        key="memory_budget",
    )
    number_of_gpu: int | None = setting(
        _COUNT, None, "The most GPUs to use. Unset, all that are visible.", example="1"
    )
    default_service_handler: str | None = setting(
        kinds.TEXT, None, "The handler for archives that name none.", example="image_classifier"
    )
    service_envelope: str | None = setting(
        kinds.choice("body", "json", "kserve", "kservev2"),
        None,
        "The wrapping of requests and replies, for every model.",
        example="json",
    )
    decode_input_request: bool = setting(
        kinds.BOOLEAN, True, "Decode JSON and text bodies before the handler sees them."
    )
    install_py_dep_per_model: bool = setting(
        kinds.BOOLEAN, False, "Install each archive's requirements file when it is registered."
    )
    initial_worker_port: int = setting(_PORT, 9000, "The first worker's id. Workers open no port.")
    ts_header_key_sequence_id: str = setting(
        kinds.HEADER_NAME, "ts_request_sequence_id", "The header that names a request's sequence."
    )
    ts_header_key_sequence_start: str = setting(
        kinds.HEADER_NAME, "ts_request_sequence_start", "The header that starts a sequence."
    )
    ts_header_key_sequence_end: str = setting(
        kinds.HEADER_NAME, "ts_request_sequence_end", "The header that ends a sequence."
    )

    job_queue_size: int = setting(
        kinds.integer(1),
        100,
        "The most requests that may wait for one model version.",
        section="Limits",
    )
    job_queue_bytes: int = setting(
        kinds.SIZE, 2**30, "The most bytes of requests that may wait for one model version."
    )
    max_request_bytes: int = setting(
        kinds.SIZE, 6_553_500, "The largest request body.", key="max_request_size"
    )
    max_response_bytes: int = setting(
        kinds.SIZE, 6_553_500, "The largest reply from a handler.", key="max_response_size"
    )
    max_archive_bytes: int = setting(
        kinds.SIZE, 256 * 2**30, "The most that one archive may unpack to.", key="max_archive_size"
    )
    max_archive_files: int = setting(kinds.integer(1), 200_000, "The most files in one archive.")
    limit_max_image_pixels: bool = setting(
        kinds.BOOLEAN, True, "Keep Pillow's limit on the pixels in an image."
    )

    default_response_timeout_s: float = setting(
        kinds.SECONDS,
        120,
        "The `responseTimeout` of models that give none.",
        key="default_response_timeout",
        section="Timeouts",
    )
    default_startup_timeout_s: float = setting(
        kinds.SECONDS,
        120,
        "The `startupTimeout` of models that give none.",
        key="default_startup_timeout",
    )
    unregister_model_timeout_s: float = setting(
        kinds.duration("seconds", allow_zero=True),
        120,
        "How long accepted requests have to finish when their model is unregistered.",
        key="unregister_model_timeout",
    )
    shutdown_timeout_s: float = setting(
        kinds.duration("seconds", allow_zero=True),
        30,
        "How long accepted requests have to finish when the server stops.",
        key="shutdown_timeout",
    )
    client_timeout_s: float = setting(
        kinds.SECONDS,
        60,
        "How long a client may stall while sending a request or reading a reply.",
        key="client_stall_timeout",
    )

    disable_token_authorization: bool = setting(
        kinds.BOOLEAN, False, "Serve without asking for keys.", section="Access", guard=True
    )
    token_expiration_min: float = setting(
        kinds.duration("minutes"),
        60,
        "How long a generated key lasts.",
        ts_variable="TS_TOKEN_EXPIRATION_TIME_MIN",
    )
    inference_key: str | None = setting(
        kinds.TOKEN,
        None,
        "Your own key for the inference API, which never expires.",
        secret=True,
        variable="MSERVE_INFERENCE_KEY",
    )
    management_key: str | None = setting(
        kinds.TOKEN,
        None,
        "Your own key for the management API, which never expires.",
        secret=True,
        variable="MSERVE_MANAGEMENT_KEY",
    )
    api_key: str | None = setting(
        kinds.TOKEN,
        None,
        "Your own key for renewing the other two.",
        secret=True,
        variable="MSERVE_API_KEY",
    )
    enable_model_api: bool = setting(
        kinds.BOOLEAN,
        False,
        "Let the management API register and unregister models and workflows.",
        guard=True,
    )
    allowed_urls: tuple[re.Pattern[str], ...] = setting(
        kinds.URL_PATTERNS,
        (),
        "The URLs that the management API may register from, matched whole and in any letter "
        "case. Unset, it reads only from the store.",
        example=r"https://models\\.example\\.com/.*",
        guard=True,
    )
    blacklist_env_vars: re.Pattern[str] | None = setting(
        kinds.PATTERN,
        None,
        "The names of environment variables to hide from workers.",
        example="AWS_.*",
    )
    enable_envvars_config: bool = setting(
        kinds.BOOLEAN, False, "Let `TS_*` variables override this file.", ts_variable=None
    )
    use_env_allowed_urls: bool = setting(
        kinds.BOOLEAN,
        False,
        "Let `TS_ALLOWED_URLS` be one of those variables.",
        guard=True,
        ts_variable=None,
    )

    enable_metrics_api: bool = setting(
        kinds.BOOLEAN, True, "Listen on `metrics_address`.", section="Metrics and logs"
    )
    metrics_mode: Literal["log", "prometheus"] = setting(
        kinds.choice("prometheus", "log"),
        "prometheus",
        "`log` writes metrics to log files too. `/metrics` is filled either way.",
    )
    metrics_config: Path | None = setting(
        kinds.FILE,
        None,
        "A metrics.yaml whose `model_metrics` declares handlers' metrics.",
        example="metrics.yaml",
    )
    model_metrics_auto_detect: bool = setting(
        kinds.BOOLEAN, True, "Export handlers' metrics that `metrics_config` does not declare."
    )
    disable_system_metrics: bool = setting(
        kinds.BOOLEAN, False, "Do not sample the processor, memory, disk and GPUs."
    )
    metric_time_interval_s: float = setting(
        kinds.SECONDS, 60, "The time between those samples.", key="metric_time_interval"
    )
    enable_tracing: bool = setting(
        kinds.BOOLEAN, False, "Send OpenTelemetry spans over OTLP/HTTP. Needs the `tracing` extra."
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        kinds.choice("debug", "info", "warning", "error", aliases={"warn": "warning"}),
        "info",
        "The least severe messages that are logged.",
        variable="MSERVE_LOG_LEVEL",
    )
    log_format: Literal["text", "json"] = setting(
        kinds.choice("text", "json"), "text", "`json` writes one object on each line."
    )
    log_max_bytes: int = setting(
        kinds.SIZE, 100_000_000, "The size at which a log file is rotated.", key="log_max_size"
    )
    log_backups: int = setting(kinds.integer(0, 1000), 5, "The rotated files kept of each log.")
    log_location: Path = setting(
        kinds.PATH,
        "logs",
        "The folder of logs and saved state.",
        saved=False,
        ts_variable=None,
        variable="LOG_LOCATION",
        factory=_default_log_folder,
    )
    metrics_location: Path = setting(
        kinds.PATH,
        "logs",
        "The folder of metric log files.",
        ts_variable=None,
        variable="METRICS_LOCATION",
        factory=_default_log_folder,
    )

    given: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The keys that someone set, even if only to their defaults."""


SERVER_SPECS = specs_of(Settings)

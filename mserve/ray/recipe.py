"""Everything that a replica needs, worked out once on the deploying machine."""

import glob
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from mserve.config.settings import Settings
from mserve.config.snapshot import Snapshot
from mserve.errors import ConfigError, InvalidModel
from mserve.models.sources import Origin, local_path, scheme_of
from mserve.models.startup import wanted_models
from mserve.models.triton.config_file import read_config
from mserve.models.triton.layout import CONFIG_FILE, is_model_folder
from mserve.ray.cargo import Cargo
from mserve.ray.options import Options
from mserve_handlers.triton.config import steps_of

log = logging.getLogger(__name__)

_METRICS_CONFIG = Path(".metrics.yaml")
_DECIDED_BY_RAY = (
    "inference_address",
    "management_address",
    "metrics_address",
    "private_key_file",
    "keystore",
    "enable_grpc",
    "enable_model_api",
    "number_of_gpu",
)


@dataclass(frozen=True)
class Recipe:
    application: str
    settings: Settings  # Its model_snapshot lists the models. Relative paths are in the cargo.
    cargo: Cargo
    is_alone: bool  # Whether there is never a second replica.


def make_recipe(options: Options) -> Recipe:
    """Reads local files, and nothing on the cluster."""
    config = options.load_config()
    settings = config.settings
    for warning in config.warnings:
        log.warning("%s", warning)
    if unused := [key for key in _DECIDED_BY_RAY if key in settings.given]:
        log.warning("On Ray, these settings have no effect: %s.", ", ".join(unused))

    wanted = wanted_models(settings, None, named_by_flag=bool(options.models)).snapshot
    if not (wanted.models or wanted.workflows):
        raise ConfigError(
            "There is nothing to deploy, and on Ray nothing can be registered later. "
            "Name the models with --models, or with load_models in config.properties."
        )
    cargo = Cargo()
    packed: dict[Path, Path] = {}  # Each model's origin, and the folder of its neighbours.

    def carry(url: str, store: Path | None) -> str:
        if scheme_of(url) not in ("", "file"):
            return url  # Each replica downloads it.
        origin = local_path(url, Origin.OPERATOR, store)
        if options.shared_disk:
            return url if store and (store / url).exists() else str(origin)
        place = _pack(cargo, origin, Path(url).name)
        packed[origin] = store if store and (store / place.name).exists() else origin.parent
        return str(place)

    snapshot = Snapshot(
        tuple(replace(item, url=carry(item.url, settings.model_store)) for item in wanted.models),
        {name: carry(url, settings.workflow_store) for name, url in wanted.workflows.items()},
    )
    for origin, home in packed.items():
        _pack_steps(cargo, origin, home)
    settings = replace(settings, model_snapshot=snapshot, load_models=())
    if not options.shared_disk:
        settings = replace(settings, model_store=Path(), workflow_store=Path())
        if settings.metrics_config:
            cargo.add(settings.metrics_config, _METRICS_CONFIG)
            settings = replace(settings, metrics_config=_METRICS_CONFIG)
    return Recipe(options.name, settings, cargo, options.most_replicas == 1)


def _pack(cargo: Cargo, origin: Path, name: str) -> Path:
    """Returns the place that a model will have in each replica's store."""
    if origin.suffix == ".py" and origin.is_file():
        raise InvalidModel(
            f"{origin} may use any file beside it, so it cannot be copied alone. "
            "Deploy its folder or an archive, or use --shared-disk."
        )
    place = Path(origin.name if name in ("", "..") else name)  # A link names its model.
    if cargo.has(place):
        place = f".{len(cargo.files) + len(cargo.folders)}" / place
    cargo.add(origin, place)
    if origin.suffix.lower() == ".onnx":  # Large weights lie beside the graph.
        for weights in origin.parent.glob(f"{glob.escape(origin.name)}[._]data"):
            cargo.add(weights, place.with_name(weights.name))
    return place


def _pack_steps(cargo: Cargo, model: Path, home: Path) -> None:
    """A replica looks for an ensemble's steps in its store, so they go along unasked."""
    if not is_model_folder(model):
        return
    steps = {step["model_name"] for step in steps_of(read_config(model / CONFIG_FILE))}
    for folder in home.glob("*"):
        if folder.name in steps and not cargo.has(place := Path(folder.name)):
            cargo.add(folder, place)
            _pack_steps(cargo, folder, home)

from mserve_archiver import model
from mserve_archiver.cli import model_parser

from .model_archiver_config import ModelArchiverConfig
from .model_archiver_error import ModelArchiverError
from .model_packaging_utils import ModelExportUtils

# Scripts import all of these from here.
__all__ = [
    "ModelArchiverConfig",
    "ModelArchiverError",
    "ModelExportUtils",
    "generate_model_archive",
    "package_model",
]


def package_model(config: object, manifest: str) -> None:
    """`config` has the flags as attributes, and `manifest` is written as it is given."""
    model.package_model(ModelArchiverConfig.from_args(config), manifest)


def generate_model_archive(config: object = None) -> None:
    """Without a config, the flags are read from the command line."""
    model.package_model(ModelArchiverConfig.from_args(config or model_parser().parse_args()))

"""torch-model-archiver's Python API, for export scripts. The real one wins if it is installed."""

from mserve_handlers import __version__

from .model_archiver import ModelArchiver
from .model_archiver_config import ModelArchiverConfig

__all__ = ["ModelArchiver", "ModelArchiverConfig", "__version__"]

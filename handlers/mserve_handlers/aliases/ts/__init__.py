"""TorchServe's import names for mserve_handlers. `mserve ts-path` prints the folder above."""

import sys

from mserve_handlers.unsupported import UnsupportedModules

# A TorchServe worker has already imported these, so some handlers only say `import ts`.
from . import context, service
from .metrics import dimension, metric_type_enum  # noqa: F401
from .utils import util  # noqa: F401
from .version import __version__

__all__ = ["__version__", "context", "service"]

sys.meta_path.append(UnsupportedModules())

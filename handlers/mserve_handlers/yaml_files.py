"""Reading a YAML file on a handler's behalf."""

import os
from pathlib import Path
from typing import Any


def get_yaml_config(yaml_file_path: str | os.PathLike[str]) -> Any:
    import yaml

    # As bytes, so that PyYAML goes by the byte-order mark and not by the locale.
    with Path(yaml_file_path).open("rb") as file:
        return yaml.safe_load(file) or {}

"""Reads a model's settings or a workflow's spec as a server would, for `mserve-archive`.

The archiver lies below the server and may not import it, so it runs this and reads the JSON.
"""

import json
import sys
from pathlib import Path

from mserve.config.model_settings import resolve_model_settings
from mserve.config.settings import Settings
from mserve.config.yaml_file import read_yaml
from mserve.errors import ServeError
from mserve.models.workflow_spec import read_workflow_spec


def _verdict(words: list[str]) -> dict[str, object]:
    warnings: list[str] = []
    verdict: dict[str, object] = {}
    try:
        match words:
            case ["workflow", file]:
                spec = read_workflow_spec(Path(file))
                warnings = spec.warnings
                verdict["functions"] = sorted(n for n, node in spec.nodes.items() if not node.url)
            case ["model", file, name, version]:
                document = read_yaml(Path(file), warnings)
                resolved = resolve_model_settings(
                    Settings(), name, version, document=document, handler_defaults={}, overrides={}
                )
                warnings += resolved.warnings
                verdict["warmup_files"] = resolved.settings.warmup_files
    except ServeError as error:
        verdict["fault"] = str(error)
    return verdict | {"warnings": warnings}


if __name__ == "__main__":
    print(json.dumps(_verdict(sys.argv[1:])))

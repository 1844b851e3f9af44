"""What to deploy on Ray, and how much of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mserve.config.load import Loaded, load_settings
from mserve.errors import ConfigError

DEFAULT_NAME = "mserve"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The first four are as for `mserve start`. docs/ray.md describes the rest."""

    models: Sequence[str] = ()
    model_store: str | Path | None = None
    ts_config: str | Path | None = None
    disable_token_auth: bool = False
    name: str = DEFAULT_NAME
    replicas: int = 1
    max_replicas: int | None = None
    target_requests: float = 8
    cpus: float = 1
    gpus: float = 0
    shared_disk: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.models, str):
            raise ConfigError(f"models must be a list, such as [{self.models!r}].")
        if self.replicas < 0 or self.most_replicas < max(1, self.replicas):
            raise ConfigError(
                f"Cannot run from {self.replicas} to {self.most_replicas} replicas. Set replicas "
                "to 1 or more, or to 0 with a max_replicas, which may not be the smaller."
            )
        for name in ("cpus", "target_requests"):
            if not getattr(self, name) > 0:
                raise ConfigError(f"{name} must be more than 0, not {getattr(self, name)}.")
        if not self.gpus >= 0:
            raise ConfigError(f"gpus must be 0 or more, not {self.gpus}.")

    @property
    def most_replicas(self) -> int:
        return self.replicas if self.max_replicas is None else self.max_replicas

    def load_config(self) -> Loaded:
        flags = {
            "load_models": ",".join(self.models),
            "model_store": str(self.model_store or ""),
            "disable_token_authorization": "true" if self.disable_token_auth else "",
        }
        file = Path(self.ts_config) if self.ts_config else None
        return load_settings(flags, file, use_saved_state=False)

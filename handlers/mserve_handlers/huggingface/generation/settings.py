"""What a generating model can set under `handler:` in model-config.yaml."""

from mserve_handlers.huggingface.settings import Count, SharedSettings


class Settings(SharedSettings, frozen=True):
    max_new_tokens: Count | None = None
    max_inputs: Count = 128
    max_sequences: Count = 32
    max_cache_mb: Count = 2048

from pathlib import Path

import pytest

from mserve.config.load import load_settings


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load():
    """Loads settings from the given config.properties, if any, and no real environment."""

    def load(properties=None, *, flags=None, environ=None, config_file=None, saved=True):
        if properties is not None:
            data = properties if isinstance(properties, bytes) else properties.encode()
            Path("config.properties").write_bytes(data)
        return load_settings(flags or {}, config_file, use_saved_state=saved, environ=environ or {})

    return load

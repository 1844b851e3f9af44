import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mserve.config.settings import Settings
from mserve.config.snapshot import SavedModel, Snapshot, write_snapshot

LOGS = Path("logs")
FOLDER = LOGS / "config"
FORMAT_1 = Path(__file__).parent / "fixtures" / "20260101120000000-shutdown.cfg"
TORCHSERVES = r"""#Saving snapshot
inference_address=http\://127.0.0.1\:7080
model_store=mod\u00E8les
workflow_store=gone
load_models=old.mar
disable_token_authorization=true
enable_model_api=true
allowed_urls=.*
keystore_pass=hush
python=/usr/bin/python3
NUM_WORKERS=1
model_snapshot={\n  "name"\: "x.cfg",\n  "modelCount"\: 1,\n  "models"\: {"a"\: {"1.0"\: {\
  "defaultVersion"\: true, "marName"\: "a.mar", "minWorkers"\: 0, "maxBatchDelay"\: -10000,\
  "runtimeType"\: "python"}}}\n}
"""


def serving(name):
    return Snapshot((SavedModel(name, "1.0", f"{name}.mar", True, {"minWorkers": 1}),), {})


def save(name, explicit=None):
    write_snapshot(LOGS, "snapshot", explicit or {}, serving(name))


def leave_torchserves_snapshot(stamp="20240101000000000"):
    FOLDER.mkdir(parents=True, exist_ok=True)
    file = FOLDER / f"{stamp}-shutdown.cfg"
    file.write_text(TORCHSERVES)
    return file


def test_format_1_stays_readable(load):
    FOLDER.mkdir(parents=True)
    shutil.copy(FORMAT_1, FOLDER)
    loaded = load()
    assert loaded.warnings == []
    assert str(loaded.settings.inference_address) == "http://127.0.0.1:9080"
    assert loaded.saved == Snapshot(
        (
            SavedModel("tagger", "1.0", "étiquettes.mar", False, {"minWorkers": 0}),
            SavedModel("tagger", "2.0", "tagger.mar", True, {"minWorkers": 2, "batchSize": 8}),
        ),
        {"review": "review.war"},
    )


@settings(derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.text(), st.text(), st.text(min_size=1).map(lambda text: f"a{text}.mar"))
def test_any_names_survive_a_restart(load, name, version, url):
    snapshot = Snapshot((SavedModel(name, version, url, True, {"deviceIds": [1]}),), {name: url})
    write_snapshot(LOGS, "snapshot", {}, snapshot)
    assert load().saved == snapshot


def test_models_are_restored_whichever_file_gives_the_settings(load):
    save("a", {"job_queue_size": "5"})
    assert load().settings.job_queue_size == 5
    assert load(flags={"job_queue_size": "6"}).settings.job_queue_size == 6
    assert (load(saved=False).settings, load(saved=False).saved) == (Settings(), None)
    with_a_file = load("log_backups=1")
    assert (with_a_file.settings, with_a_file.saved) == (Settings(log_backups=1), serving("a"))
    assert load(environ={"LOG_LOCATION": "elsewhere"}).saved is None


def test_an_earlier_state_can_be_named_as_the_config_file(load):
    save("a")
    [earlier] = FOLDER.iterdir()
    save("b")
    loaded = load(config_file=earlier)
    assert (loaded.settings.model_snapshot, loaded.warnings) == (serving("a"), [])


def test_torchserves_snapshot_is_read_without_its_open_guards_or_stale_values(load, tmp_path):
    leave_torchserves_snapshot()
    Path("modèles").mkdir()
    loaded = load()
    assert loaded.saved.models == (SavedModel("a", "1.0", "a.mar", True, {"minWorkers": 0}),)
    assert loaded.settings.inference_address.port == 7080
    assert loaded.settings.model_store == tmp_path / "modèles"
    assert loaded.settings.given == {"inference_address", "model_store", "workflow_store"}
    warned_of = ["disable_token_authorization", "enable_model_api", "allowed_urls", "gone"]
    for words, warning in zip(warned_of, loaded.warnings, strict=True):
        assert words in warning


def test_half_of_a_saved_key_pair_does_not_stop_start_up(load):
    Path("key.pem").touch()
    save("a", {"private_key_file": "key.pem", "certificate_file": "gone.pem"})
    assert load().settings == Settings()


def test_no_secret_guard_or_value_from_the_environment_is_saved(load, tmp_path):
    first = load(
        "api_key=hush\ncors_allowed_origin=$$ORIGIN$$\nenable_envvars_config=true",
        flags={"model_store": ".", "load_models": "a.mar", "disable_token_authorization": "true"},
        environ={"ORIGIN": "hush", "TS_CORS_ALLOWED_METHODS": "hush", "MSERVE_API_KEY": "hush"},
    )
    assert first.explicit == {
        "cors_allowed_origin": "$$ORIGIN$$",
        "enable_envvars_config": "true",
        "model_store": str(tmp_path),
    }
    save("a", first.explicit)
    [file] = FOLDER.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    Path("config.properties").unlink()
    second = load(environ={"ORIGIN": "https://b"})
    assert second.settings.cors_allowed_origin == "https://b"
    assert second.explicit == first.explicit
    assert "ORIGIN is not set" in load().warnings[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-10],
        lambda data: b"\0" * len(data),
        lambda data: data.replace(b"format=1", b"format=2"),
    ],
    ids=["empty", "cut", "zeroed", "from-a-later-release"],
)
def test_an_unusable_snapshot_warns_and_the_one_before_is_used(load, damage):
    save("a")
    save("b")
    newest = max(FOLDER.iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    loaded = load()
    [warning] = loaded.warnings
    assert newest.name in warning
    assert loaded.saved == serving("a")


def test_the_last_write_wins_even_when_the_clock_is_behind(load):
    torchserves = leave_torchserves_snapshot(stamp="29990101000000000")
    for number in range(12):
        save(f"m{number}")
        assert load().saved == serving(f"m{number}")
    assert torchserves.exists()
    assert len(list(FOLDER.iterdir())) == 1 + 10


def test_simultaneous_writes_each_get_a_whole_file():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, "abcdefgh"))
    assert sorted(file.read_text().split(".mar")[0][-1] for file in FOLDER.iterdir()) == [
        *"abcdefgh"
    ]


def test_a_write_that_fails_midway_leaves_the_earlier_state(load):
    save("a")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save("b")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list(FOLDER.iterdir())) == 1
    assert load().saved == serving("a")

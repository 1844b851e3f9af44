import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mserve.config.address import Address
from mserve.config.model_settings import MODEL_SPECS
from mserve.config.settings import SERVER_SPECS, Settings
from mserve.errors import ConfigError

CLEAN = """\
# Réglages
inference_address=https://0.0.0.0:9443
model_store=modèles
load_models=a.mar,b=b.mar
job_queue_size=7
enable_model_api=true
models={\\
  "a": {"1.0": {"batchSize": 4}}\\
}
"""


def test_nothing_given_is_every_default_and_safe(load):
    loaded = load()
    assert loaded.settings == Settings()
    assert (loaded.warnings, loaded.file, loaded.saved, loaded.explicit) == ([], None, None, {})
    assert loaded.settings.management_address == Address("http", "127.0.0.1", 8081)
    assert not loaded.settings.disable_token_authorization
    assert not loaded.settings.enable_model_api
    assert loaded.settings.allowed_urls == ()


@pytest.mark.parametrize(
    "saved_as",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("è", r"\u00e8").encode("latin-1"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n  "),
        CLEAN.replace("=", " = "),
        CLEAN.replace("job_queue_size=", "JOB_QUEUE_SIZE : ").replace("true", "True"),
        CLEAN.replace("modèles", '"modèles"').replace("7", "'7'"),
        CLEAN.replace("a.mar,b=b.mar", '"a.mar" "b=b.mar",'),
        CLEAN.replace("models={", "models='{").replace("\n}\n", "\n}'"),
    ],
    ids=range(11),
)
def test_a_file_reads_the_same_however_it_was_saved(load, tmp_path, saved_as):
    (tmp_path / "modèles").mkdir()
    loaded = load(saved_as)
    assert loaded.warnings == []
    assert loaded.settings == Settings(
        inference_address=Address("https", "0.0.0.0", 9443),
        model_store=tmp_path / "modèles",
        workflow_store=tmp_path / "modèles",
        load_models=("a.mar", "b=b.mar"),
        job_queue_size=7,
        enable_model_api=True,
        models={"a": {"1.0": {"batchSize": 4}}},
    )


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("inference_address=http://localhost", "http://localhost:80"),
        ("management_address=HTTPS://Example.com/", "https://example.com:8444"),
        ("metrics_address=http://[::1]:0", "http://[::1]:0"),
        ("inference_address=unix:/tmp/serve.sock", "unix:/tmp/serve.sock"),
        ("inference_address=unix:///tmp/serve.sock", "unix:/tmp/serve.sock"),
        ("max_request_size=1.5 MiB", "1572864"),
        ("max_response_size=10mb", "10000000"),
        ("default_response_timeout=0.5", "0.5"),
        ("default_workers_per_model=0", ""),
        ("load_models=standalone", ""),
        ("log_level=WARN", "warning"),
        ("job_queue_size=", "100"),
        ("cors_allowed_methods=GET,\xa0POST", "GET, POST"),
    ],
)
def test_values_mean_what_they_say(load, line, shown):
    values = {key: value for key, value, _ in load(line).rows()}
    assert values[line.split("=")[0]] == shown


def test_allowed_urls_split_on_commas_and_ignore_case(load):
    first, second = load(r"allowed_urls=https://a\\.com/\\d{1,3}, file://.*").settings.allowed_urls
    assert first.fullmatch("HTTPS://A.COM/12")
    assert not first.fullmatch("https://axcom/12")
    assert second.pattern == "file://.*"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("job_queue_size=many", "job_queue_size must be a whole number, 1 or more, not 'many'"),
        ("job_queue_size=1,000", "whole number"),
        ("job_queue_size=1e99", "The most allowed is"),
        ("job_queue_size=10 # small", "A comment needs a line of its own"),
        ("default_startup_timeout=nan", "a number of seconds above 0"),
        ("disable_token_authorization=yes", "true or false"),
        ("inference_address=0.0.0.0:8080", "http://host:port"),
        ("inference_address=http://h:99999", "65535"),
        ("inference_address=unix:/" + "s" * 200, "107 bytes"),
        ("max_request_size=5M", "100MB"),
        ("model_store=gone", "gone: No such file"),
        ("model_store=config.properties", "is not a folder"),
        ("certificate_file=config.properties", "needs private_key_file"),
        ("allowed_urls=https://(", "unterminated"),
        ("service_envelope=xml", "body, json, kserve or kservev2"),
        (r"cors_allowed_origin=a\r\nSet-Cookie: b", "control character"),
        ("cors_allowed_origin=$$ABSENT$$", "ABSENT is not set"),
        ('models={"a": {', "stops early"),
        ('models={"a": {"batchSize": 2}}', "Version 'batchSize' of 'a' must be an object"),
        ('models={"a": {"1": {"batchSize": "x"}}}', "model a 1: batchSize must be"),
        pytest.param("models=" + "[" * 100_000, "nested too deeply", id="deep"),
        ('model_snapshot={"models": {"a": {"1": {}}}}', "marName"),
        (r"model_store=C:\users", "four hexadecimal digits"),
    ],
)
def test_a_bad_value_names_its_place_and_the_fix(load, line, words):
    with pytest.raises(ConfigError, match=r"config\.properties, line 2") as error:
        load(f"# first line\n{line}\n")
    assert words in str(error.value)
    assert len(str(error.value)) < 600


def test_a_value_in_another_encoding_is_refused(load):
    with pytest.raises(ConfigError, match="Save the file as UTF-8"):
        load("load_models=café.mar".encode("latin-1"))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("job_que_size=5", "Did you mean job_queue_size?"),
        ("max-request-size=5", "Did you mean max_request_size?"),
        ("batch_size=8", "batchSize is set per model"),
        ("responseTimeout=8", "For every model, use default_response_timeout"),
        ("parallelType=tp", "per model"),
        ("ipex_enable=true", "does not use Intel's extension"),
        ("colour=blue", "not a setting"),
        ("job_queue_size=1\njob_queue_size=2", "line 2: job_queue_size is set again"),
        (r"allowed_urls=https://a\.com/.*", "drops single backslashes"),
        ("cors_allowed_origin=* # anyone", "A comment needs a line of its own"),
        ('models={"a": {"1": {"bachSize": 2}}}', "Did you mean batchSize?"),
    ],
)
def test_whatever_has_no_effect_draws_one_warning(load, lines, words):
    [warning] = load(lines).warnings
    assert words in warning


def test_keys_that_only_a_jvm_needs_pass_quietly(load):
    lines = "vmargs=-Xmx1g\nnumber_of_netty_threads=4\nts_open_inference_protocol=true\ndebug=false"
    assert load(lines).warnings == []


def test_flags_beat_variables_which_beat_the_file(load, tmp_path):
    loaded = load(
        "enable_envvars_config=true\njob_queue_size=1\nnumber_of_gpu=1\nmodel_store=gone",
        flags={"model_store": ".", "log_level": "error"},
        environ={
            "TS_JOB_QUEUE_SIZE": "2",
            "TS_MODEL_STORE": "/",
            "TS_TOKEN_EXPIRATION_TIME_MIN": "3",
            "TS_HEADER_KEY_SEQUENCE_ID": "x-id",
            "MSERVE_LOG_LEVEL": "debug",
        },
    )
    assert set(loaded.rows()) >= {
        ("model_store", str(tmp_path), "the command line"),
        ("log_level", "error", "the command line"),
        ("job_queue_size", "2", "$TS_JOB_QUEUE_SIZE"),
        ("token_expiration_min", "3", "$TS_TOKEN_EXPIRATION_TIME_MIN"),
        ("ts_header_key_sequence_id", "x-id", "$TS_HEADER_KEY_SEQUENCE_ID"),
        ("number_of_gpu", "1", f"{tmp_path}/config.properties, line 3"),
        ("log_backups", "5", "default"),
    }


@pytest.mark.parametrize(
    ("properties", "variable", "words"),
    [
        ("", "TS_JOB_QUEUE_SIZE", "enable_envvars_config=true"),
        ("", "TS_ENABLE_ENVVARS_CONFIG", "in config.properties"),
        ("enable_envvars_config=true", "TS_ALLOWED_URLS", "use_env_allowed_urls=true"),
        ("enable_envvars_config=true", "TS_JOB_QUE_SIZE", "TS_JOB_QUEUE_SIZE?"),
    ],
)
def test_an_ignored_variable_says_why(load, properties, variable, words):
    loaded = load(properties, environ={variable: "5", "TS_NODE_PROJECT": "not ours"})
    [warning] = loaded.warnings
    assert variable in warning
    assert words in warning
    assert (loaded.settings.job_queue_size, loaded.settings.allowed_urls) == (100, ())


def test_exactly_one_file_is_read(load):
    Path("flag").write_text("job_queue_size=2")
    Path("variable").write_text("job_queue_size=3")
    assert load("job_queue_size=1\nlog_backups=9").settings.job_queue_size == 1
    assert load(config_file=Path("flag")).settings == Settings(job_queue_size=2)
    both = load(config_file=Path("flag"), environ={"TS_CONFIG_FILE": "variable"})
    assert both.settings == Settings(job_queue_size=3)
    assert "flag is not read" in both.warnings[0]
    with pytest.raises(ConfigError, match="absent: No such file"):
        load(config_file=Path("absent"))
    with pytest.raises(ConfigError, match="TS_CONFIG_FILE"):
        load(environ={"TS_CONFIG_FILE": "absent"})


def test_secrets_are_read_but_never_shown(load):
    loaded = load(
        "api_key=hush1\nkeystore_pass='hush2' \nmanagment_key=hush3",
        environ={"MSERVE_INFERENCE_KEY": "hush4\n"},
    )
    assert (loaded.settings.api_key, loaded.settings.inference_key) == ("hush1", "hush4")
    assert loaded.settings.keystore_pass == "'hush2' "
    assert "hush" not in repr((loaded, loaded.rows()))
    with pytest.raises(ConfigError) as error:
        load("api_key=hush hush")
    assert "hush" not in str(error.value)


def test_importing_settings_loads_no_parser():
    code = "import sys, mserve.config.load; print({'yaml', 'javaproperties'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([*SERVER_SPECS, *MODEL_SPECS]),
    st.text().map(str.encode) | st.text('019.e-~/\\$u{}[]":, ').map(str.encode) | st.binary(),
)
def test_any_value_is_read_or_refused_clearly(load, key, value):
    try:
        rows = load(key.encode() + b"=" + value).rows()
    except ConfigError as error:
        assert "config.properties" in str(error)
    else:
        assert len(rows) == len(SERVER_SPECS)


@pytest.mark.parametrize(
    ("listed", "models"),
    [
        ("my models/a.mar,b=my models/a.mar", ("my models/a.mar", "b=my models/a.mar")),
        ("my models/mistyped.mar", ("my models/mistyped.mar",)),
        ("in store.mar", ("in store.mar",)),
        ("a.mar store/b.mar c=c.mar", ("a.mar", "store/b.mar", "c=c.mar")),
    ],
)
def test_a_space_separates_models_unless_it_is_in_a_path(load, listed, models):
    for file in map(Path, ["my models/a.mar", "store/in store.mar"]):
        file.parent.mkdir()
        file.touch()
    assert (
        load(flags={"load_models": listed, "model_store": "store"}).settings.load_models == models
    )

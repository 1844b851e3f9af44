from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mserve.config.metrics_file import DeclaredMetric, read_metrics_config
from mserve.config.model_settings import (
    MODEL_KEYS,
    ModelSettings,
    resolve_model_settings,
)
from mserve.config.settings import Settings
from mserve.config.yaml_file import read_yaml
from mserve.errors import ConfigError

CLEAN = "# Réglages\nbatchSize: 8\ndeviceType: gpu\ndeviceIds: [0, 1]\nuseJobTicket: true\n"
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)
ALIAS_CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


def yaml_file(content):
    path = Path("file.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def resolve(yaml="", server=None, handler=None, overrides=None):
    return resolve_model_settings(
        server or Settings(),
        "m",
        "1.0",
        document=read_yaml(yaml_file(yaml), []),
        handler_defaults=handler or {},
        overrides=overrides or {},
    )


@pytest.mark.parametrize(
    "saved_as",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \r\n\r\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.upper(),
        CLEAN.replace("8", '"8"').replace("true", "'true'").replace("[0, 1]", "0,1"),
        f"---\n{CLEAN}---\n",
    ],
    ids=range(8),
)
def test_a_file_reads_the_same_however_it_was_saved(saved_as):
    resolved = resolve(saved_as)
    assert resolved.warnings == []
    assert resolved.settings == ModelSettings(
        batch_size=8, device_type="gpu", device_ids=(0, 1), use_job_ticket=True
    )


def test_handlers_get_the_whole_document():
    assert read_yaml(yaml_file("# nothing\n"), []) == {}
    document = read_yaml(yaml_file("base: &b {x: 1}\nhandler: {<<: *b, y: 2}"), [])
    assert document == {"base": {"x": 1}, "handler": {"x": 1, "y": 2}}


def test_each_source_beats_all_those_below_it(load):
    block = 'models={"m": {"1.0": {"responseTimeout": 3, "marName": "m.mar"}}}\n'
    server_wide = "default_response_timeout=120\n"  # Set, although to its default.
    handler = {"responseTimeout": 5}

    def timeout(properties, yaml="batchSize: 2", **sources):
        rows = resolve(yaml, load(properties).settings, **sources).rows()
        return next(row[1:] for row in rows if row[0] == "responseTimeout")

    everything = {"properties": block + server_wide, "handler": handler}
    in_yaml = "responseTimeout: 2"
    assert timeout(**everything, yaml=in_yaml, overrides={"responseTimeout": "1"})[0] == "1"
    assert timeout(**everything, yaml=in_yaml) == ("2", "model-config.yaml")
    assert timeout(**everything) == ("3", "the models block")
    assert timeout(server_wide, handler=handler) == ("120", "default_response_timeout")
    assert timeout("", handler=handler) == ("5", "the handler")
    assert timeout("") == ("120", "default")


@pytest.mark.parametrize(
    ("yaml", "overrides", "workers", "warns"),
    [
        ("", {}, (3, 3), False),
        ("minWorkers: 2", {}, (2, 2), False),
        ("minWorkers: 4\nmaxWorkers: 2", {}, (4, 4), True),
        ("maxWorkers: 2", {"minWorkers": "4"}, (4, 4), True),
        ("maxWorkers: 2", {}, (2, 2), True),
        ("minWorkers: 0", {}, (3, 3), True),
        ("minWorkers: 2", {"minWorkers": 0}, (0, 0), False),
    ],
)
def test_worker_counts_always_agree(yaml, overrides, workers, warns):
    resolved = resolve(yaml, Settings(default_workers_per_model=3), overrides=overrides)
    assert (resolved.settings.min_workers, resolved.settings.max_workers) == workers
    assert bool(resolved.warnings) == warns


def test_the_block_skips_zeros_as_torchserve_does_but_a_zero_delay_counts(load):
    loaded = load('models={"m": {"1.0": {"batchSize": 0, "minWorkers": -1, "maxBatchDelay": 0}}}')
    assert len(loaded.warnings) == 2
    assert resolve(server=loaded.settings).settings == ModelSettings(max_batch_delay_ms=0)


def test_a_block_for_another_version_warns():
    [warning] = resolve(server=Settings(models={"m": {"1": {"batchSize": 2}}})).warnings
    assert "only version '1'" in warning


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        ("bachSize: 4", "Did you mean batchSize?"),
        ("max_batch_delay: 4", "Did you mean maxBatchDelay?"),
        ("max_request_size: 4", "belongs in config.properties"),
        ("torchrun: {nproc-per-node: 2}", "torchrun has no effect"),
        ("batchSize: 2\nbatchsize: 4", "batchSize is set too"),
        ("deviceType: cpu\ndeviceIds: 0", "deviceIds has no effect"),
        ("handler:\n\xa0\xa0threshold: 1", "no-break spaces"),
    ],
)
def test_whatever_has_no_effect_draws_one_warning(yaml, words):
    [warning] = resolve(yaml).warnings
    assert words in warning


def test_a_handlers_own_keys_pass_quietly():
    yaml = "handler: {a: 1}\npt2: {}\nmicro_batching: {}\ndevice: x\nmodel: y\n3: z\nparallelType:"
    assert resolve(yaml).warnings == []


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        ("batchSize: 0", "model-config.yaml of m 1.0: batchSize must be a whole number, 1 or more"),
        ("batchSize: true", "whole number"),
        ("batchSize: 2.5", "whole number"),
        ("responseTimeout: .inf", "seconds"),
        ("deviceType: tpu", "cpu or gpu, not 'tpu'"),
        ("deviceIds: [0, -1]", "GPU numbers"),
        ("warmupFiles: [../secret]", "not a file inside the archive"),
        ("torchrun: {nnodes: 2}", "one machine"),
        ("{overlapSteps: true, asyncCommunication: true}", "cannot be combined"),
        ("batchSize:8", "a space after each colon"),
        ("a: 1\nhandler:\n\tb: 2", "line 3"),
        ("a: 1\n---\nb: 2", "2 YAML documents"),
        ("a: 2024-13-45", "Put it in quotes"),
        ("a: !!python/name:os.getcwd ''", "not valid YAML"),
        ("a: é".encode("latin-1"), "Save it as UTF-8"),
        ("a: &a [*a]", "nested"),
        pytest.param("a: " + "[" * 500_000, "nest", id="deep"),
        pytest.param(ALIAS_CHAIN, "nested", id="deep-aliases"),
        pytest.param(ALIAS_BOMB, "aliases that expand", id="wide-aliases"),
        pytest.param("a: " + "1:" * 400_000 + "1", "too long", id="base-60"),
        pytest.param("#" * 2**21, "over 1 MiB", id="large"),
    ],
)
def test_a_bad_file_names_the_cause(yaml, words):
    with pytest.raises(ConfigError) as error:
        resolve(yaml)
    assert words in str(error.value)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(MODEL_KEYS),
    st.lists(
        st.sampled_from([*"019.-:,[]{}'\n \tx~", "&a ", "*a", "<<", "!!int ", "!!bool ", "e999"])
    ),
)
def test_any_value_is_read_or_refused_clearly(key, pieces):
    try:
        resolved = resolve(f"{key}: {''.join(pieces)}")
    except ConfigError as error:
        assert ".yaml" in str(error)
    else:
        assert resolved.settings.batch_size >= 1


def test_metrics_file_declares_handler_metrics():
    path = yaml_file(
        "dimensions: [&model ModelName]\n"
        "ts_metrics: {counter: [{name: Requests2XX, unit: Count, dimensions: []}]}\n"
        "model_metrics:\n"
        "  counter:\n"
        "  Gauge: [{name: Score, unit: percent, dimensions: [*model, Level]}, {name: Bare}]\n"
    )
    assert read_metrics_config(path) == {
        "Score": DeclaredMetric("gauge", "percent", ("ModelName", "Level")),
        "Bare": DeclaredMetric("gauge", "", ()),
    }
    assert read_metrics_config(yaml_file("ts_metrics: {}")) == {}


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        ("model_metric: {}", "Write model_metrics"),
        ("model_metrics: {summary: []}", "counter, gauge, histogram"),
        ("model_metrics: {gauge: [{unit: ms}]}", "name must be text"),
        ("model_metrics: {gauge: [{name: a, dimensions: Level}]}", "must be a list"),
        ("model_metrics: {gauge: [{name: a}], counter: [{name: a}]}", "in two ways"),
    ],
)
def test_a_bad_metrics_file_names_the_cause(yaml, words):
    with pytest.raises(ConfigError, match=words):
        read_metrics_config(yaml_file(yaml))


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        (
            "batchSize: 2\r\nx: 1\r\n'batchSize': 4",
            "'batchSize' on line 1 and, differently, on line 3",
        ),
        ("handler:\n  a: 1\nhandler:\n  b: 2", "'handler' on line 1 and, differently, on line 3"),
        ("a: &a\n- x: 1\n  x: 2\nb: *a", "'x' on line 2 and, differently, on line 3"),
        ("a: {x: 1, y: z}\na: {y: 'z', x: 1}", None),
        ("a: &a {x: 1}\nb: &b {y: 1}\nc: {<<: *a, <<: *b, x: 2}", None),
    ],
)
def test_a_key_with_two_values_is_named_with_both_lines(yaml, words):
    read_yaml(yaml_file(yaml), warnings := [])
    assert [words in message for message in warnings] == [True] * bool(words)


def test_a_model_that_the_block_gives_twice_warns(load):
    [warning] = load('models={"m": {"1.0": {"batchSize": 2}}, "m": {"2.0": {}}}').warnings
    assert "'m' twice" in warning

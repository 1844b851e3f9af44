import contextlib
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mserve.cli.log_files import LogFile, Record
from mserve.cli.logs import about
from mserve.cli.operator_parsers import Exit, ModelName
from tests.support.server import eventually


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_logs_shows_one_model_s_records_even_after_the_server_has_gone(
    server, handler, spawn, log_format
):
    server.env["LOG_LOCATION"] = str(folder := server.home / "elsewhere")
    server.configure(log_format=log_format)
    server.start(server.model("a", handler), server.model("a_b", handler))
    del server.env["LOG_LOCATION"]
    server.predict("a_b", json={"say": "a neighbour"})
    server.predict("a_b", json={"fail": "a neighbour"})
    server.predict("a", json={"fail": "mine"})
    follower = spawn(server, "logs", "a", "-f", "-n", "1", "--json")
    assert "ValueError: mine" in json.loads(follower.stdout.readline())["message"]
    server.predict("a", json={"say": "later \x1b[2J"})
    assert json.loads(follower.stdout.readline())["source"].endswith("-a_1.0")

    eventually(lambda: "later" in (folder / "model_log.log").read_text())
    server.stop()
    shown = server.run("mserve", "logs", "a", "--log-dir", folder).stdout
    places = [shown.index(text) for text in ("a is ready", "\n    Traceback", "later \\x1b[2J")]
    assert places == sorted(places) and "neighbour" not in shown
    assert server.run("mserve", "logs", "b", "--log-dir", folder).returncode == Exit.NOT_FOUND


@pytest.mark.parametrize(
    ("message", "any_version", "version_two"),
    [
        ("Loading m 1.0", True, False),
        ("Loading m 2.0", True, True),
        ("Trying to load m again in 1 s.", True, True),
        ("W-9000-m_1.0 is lost. Killed", True, False),
        ("Replacing W-9001-m_2.0: it holds 9 MB", True, True),
        ("W-9000-m_x_2.0 is lost.", False, False),
        ("m.v2 is ready after 1.0 s", False, False),
        ("n failed on request 1. ValueError: m is bad", False, False),
    ],
)
def test_a_record_belongs_to_the_model_that_it_is_about(message, any_version, version_two):
    record = Record(time="", message=message)
    assert about(ModelName("m", None))(record) == any_version
    assert about(ModelName("m", "2.0"))(record) == version_two


def test_no_record_is_lost_to_rotation(tmp_path):
    path = tmp_path / "ts_log.log"

    def rotate_and_write(message):
        for old in sorted(tmp_path.iterdir(), reverse=True):
            old.rename(f"{path}.{1 if old == path else int(old.suffix[1:]) + 1}")
        path.write_bytes(f"2026-01-01T00:00:00,000 INFO {message}\r\n".encode())

    rotate_and_write("one")
    rotate_and_write("two")
    with contextlib.closing(LogFile(path)) as file:
        assert [record.message for record in file.past()] == ["two", "one"]
        rotate_and_write("three")
        rotate_and_write("four")
        assert [record.message for _ in range(5) for record in file.added()] == ["three", "four"]


@given(st.binary())
def test_damage_costs_only_the_damaged_lines(damage):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        path.write_bytes(damage + b"\n2026-01-01T00:00:00,000 ERROR bad\n    why\n")
        with contextlib.closing(LogFile(path)) as file:
            assert [record.message for record in file.past()] == ["bad\nwhy"]

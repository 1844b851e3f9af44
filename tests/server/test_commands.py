"""`mserve start`, `stop`, `run` and `config`, as typed."""

import os
import shutil
import signal
import socket
import subprocess

import pytest

from tests.support.server import OPEN, eventually


@pytest.fixture
def start(server):
    """Starts servers in the background, and stops any that a test leaves running."""
    yield lambda *words, **options: server.run("mserve", "start", *OPEN, *words, **options)
    for folder in server.tmp.glob("mserve-*/*"):
        server.run("mserve", "stop", "--pid", folder.name.partition("-")[0])


def test_start_returns_once_models_serve_and_shows_what_failed(server, puppet, start):
    puppet("good")
    puppet("bad", atLoad={"do": "fail", "kind": "ImportError"})
    started = start("--model-store", "store", "--models", "ALL")
    assert started.returncode == 0
    assert server.find()
    assert f"{server.inference.url}/predictions/good" in started.stdout
    assert "bad failed to load. ImportError: this input is bad" in started.stdout
    assert server.predict("good", json={}).ok
    assert server.run("mserve", "stop").stdout == "mserve has stopped.\n"
    assert not server.find()
    assert "not currently running" in server.run("mserve", "--stop").stdout


@pytest.mark.parametrize("flags", [[], ["--foreground"]])
def test_start_fails_when_every_model_does(server, puppet, start, flags):
    puppet("sentiment")
    started = start("--model-store", "store", "--models", "sentimnt", *flags)
    assert started.returncode == 1
    assert "Did you mean sentiment?" in started.stdout
    assert not server.find()


def test_port_in_use_names_the_address_and_the_setting(server, start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"http://127.0.0.1:{taken.getsockname()[1]}"
        server.configure(management_address=address)
        started = start()
    assert started.returncode == 1
    assert address in started.stdout and "management_address" in started.stdout


def test_bad_setting_stops_the_start_and_a_misspelt_one_warns(server, start):
    server.configure(job_queue_size="many")
    assert "job_queue_size" in start().stderr
    server.configure(job_que_size=5)
    assert "Did you mean job_queue_size" in start().stdout


def test_stop_picks_this_folders_server_or_lists_them(server, start):
    folders = [server.home / name for name in ("a", "b", "elsewhere")]
    for folder in folders:
        folder.mkdir()
    for folder in folders[:2]:
        assert start("--ts-config", "../config.properties", cwd=folder).returncode == 0
    unsure = server.run("mserve", "stop", cwd=folders[2])
    assert unsure.returncode == 1 and unsure.stderr.count("--pid") == 2
    assert server.run("mserve", "stop", cwd=folders[0]).returncode == 0
    assert server.find() and server.inference.get("/ping").ok
    assert server.run("mserve", "stop", cwd=folders[2]).returncode == 0
    assert not server.find()


def test_config_shows_each_value_and_its_origin(server, puppet):
    server.configure(job_queue_size=7)
    shown = server.run(
        "mserve", "config", "--dt", "--models", f"store/{puppet(batchSize=4)}"
    ).stdout
    rows = {line.split()[0]: line for line in shown.splitlines() if line.startswith("  ")}
    assert " 7 " in rows["job_queue_size"] and "config.properties" in rows["job_queue_size"]
    assert " true " in rows["disable_token_authorization"]
    assert " 4 " in rows["batchSize"] and "model-config.yaml" in rows["batchSize"]


def test_run_answers_without_a_server_and_fails_with_the_cause(server, puppet):
    (server.home / "good.json").write_text('{"do": "stream", "parts": 2}')
    (server.home / "bad.json").write_text('{"do": "fail"}')
    ran = server.run("mserve", "run", f"store/{puppet()}", "good.json", "bad.json")
    assert (ran.returncode, ran.stdout) == (1, "xxend\n")
    assert "ValueError: this input is bad" in ran.stderr and " in fail" in ran.stderr


def test_run_stops_at_a_breakpoint(server):
    source = (
        "def handle(data, context):\n    if data:\n        breakpoint()\n        return ['ok']\n"
    )
    (server.home / "mine.py").write_text(source)
    (server.home / "input.txt").write_text("abc")
    ran = server.run("mserve", "run", "mine.py", "input.txt", input="p data\ncontinue\n")
    assert "[{'body': bytearray(b'abc')}]" in ran.stdout and ran.stdout.endswith("ok\n")


def test_reload_swaps_good_edits_in_and_keeps_broken_ones_out(server, puppet, traffic):
    handler = server.store / puppet() / "handler.py"
    good = handler.read_text()
    server.start("m", flags=(*OPEN, "--reload"))

    def answer():
        return server.predict("m", json={"do": "say", "text": ""}).text

    with traffic():
        handler.write_text(good.replace('"said"', '"edited"'))
        eventually(lambda: answer() == "edited")
        handler.write_text(good + "\ndef broken(:\n")
        eventually(lambda: "last good version of m is still serving" in server.console())
        assert "SyntaxError" in server.describe("m")["lastFailure"]["summary"]
        os.kill(server.pids("m")[0], signal.SIGKILL)
        assert answer() == "edited"
        handler.write_text(good)
        eventually(lambda: answer() == "said")
    assert server.stop() == 0


def test_reload_recovers_from_a_folder_that_was_broken_at_the_start(server, puppet):
    config = server.store / puppet() / "model-config.yaml"
    config.write_text("batchSize: many")
    server.start("m", flags=(*OPEN, "--reload"))
    assert "batchSize" in server.console()
    config.write_text("batchSize: 1")
    eventually(lambda: server.predict("m", json={}).ok and server.inference.get("/ping").ok)


@pytest.mark.parametrize(
    "command", ["mserve config", "mserve run store/m in.json", "mserve-archive inspect store/m"]
)
def test_output_that_cannot_be_written_is_no_traceback(server, puppet, command):
    puppet()
    (server.home / "in.json").write_text("{}")
    reading, writing = os.pipe()
    os.close(reading)
    options = {"cwd": server.home, "env": server.env, "stderr": subprocess.PIPE, "text": True}
    with os.fdopen(writing, "w") as closed:
        done = subprocess.run(command.split(), stdout=closed, **options)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


def test_a_deleted_working_folder_is_named_as_the_cause(server):
    done = server.run("sh", "-c", "mkdir gone && cd gone && rmdir ../gone && mserve config")
    assert done.stderr.endswith("The current folder has been deleted. Change to another.\n")


def test_check_takes_a_handlers_folder_as_one_model(server, puppet):
    (server.store / puppet() / "data").mkdir()
    assert "None of 1 would fail" in server.run("mserve", "check", "store/m").stdout


def test_run_leaves_nothing_behind_when_it_is_terminated(server):
    source = "import os, time\ndef handle(data, context):\n    os.kill(os.getpid(), 15)\n"
    (server.home / "mine.py").write_text(source + "    time.sleep(60)\n")
    assert server.run("mserve", "run", "mine.py", "mine.py").returncode != 0
    assert not list(server.tmp.glob("mserve-run-*"))


def test_reload_lets_no_hung_edit_hold_up_the_next_or_strand_a_request(server, puppet, later):
    handler = server.store / puppet() / "handler.py"
    good, hangs = handler.read_text(), "import time\ntime.sleep(600)"
    handler.write_text(hangs)
    server.launch("m", flags=(*OPEN, "--reload"))
    queued = later(server.predict, "m", json={"do": "say", "text": ""})
    eventually(lambda: server.describe("m")["jobQueueStatus"]["pendingRequests"])
    handler.write_text(good)
    assert queued.result().text == "said"

    before = server.console().count("Reloading")
    handler.write_text(hangs)
    eventually(lambda: server.console().count("Reloading") > before)
    handler.write_text(good.replace('"said"', '"edited"'))
    eventually(lambda: server.predict("m", json={"do": "say", "text": ""}).text == "edited")
    assert server.stop() == 0


def test_reload_follows_a_folder_that_is_replaced(server, puppet):
    folder = server.store / puppet()
    server.start("m", flags=(*OPEN, "--reload"))
    for word, remove in [
        ("moved", lambda f: f.rename(f.with_name("old"))),
        ("gone", shutil.rmtree),
    ]:
        remove(folder)
        folder.mkdir()
        (folder / "handler.py").write_text(f"handle = lambda data, context: [{word!r}]")
        eventually(lambda word=word: server.predict("m", json={}).text == word)


@pytest.mark.parametrize(
    "body, words",
    [
        ("sys.exit(0)", "SystemExit: 0\n  at mine.py:3"),
        ("data[0]", "Return early `if data is None`"),
        ("data and ctypes.string_at(0)", "line 3 in handle"),
        ("data and os._exit(3)", "exit code 3"),
        ("data and time.sleep(600)", "responseTimeout of 1 s"),
    ],
)
def test_sample_says_how_the_model_ended_or_stalled(server, body, words):
    source = f"import ctypes, os, sys, time\ndef handle(data, context):\n    {body}\n"
    (server.home / "mine.py").write_text(source)
    (server.home / "c.yaml").write_text("responseTimeout: 1")
    command = "mserve-archive --model-name m --handler mine.py -c c.yaml --no-check --sample c.yaml"
    ran = server.run(*command.split())
    assert ran.returncode == 1 and words in ran.stderr


def test_handler_that_parses_arguments_is_not_given_the_servers(server):
    source = "import argparse\nargparse.ArgumentParser().parse_args()\nhandle = lambda d, c: ['ok']"
    (server.store / "mine.py").write_text(source)
    assert server.start("mine.py").predict("mine").text == "ok"


def test_misspelt_model_or_parameter_warns(server, puppet):
    server.configure(models='{"scorrer": {"1.0": {"batchSize": 2}}}')
    server.start(puppet("scorer"), flags=("--ncs", "--disable-token-auth"))
    assert server.management.put("/models/scorer?min_workers=2").ok
    assert "'scorrer', which is not being served. Did you mean scorer?" in server.console()
    assert "'min_workers' has no effect. Did you mean min_worker?" in server.console()

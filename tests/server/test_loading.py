"""A model that cannot load says why, stops trying, and holds up no other."""

import os
import textwrap
import zipfile

import pytest

from mserve.supervision.machine import usable_cores
from tests.support.server import eventually


def test_broken_library_is_named_with_its_chain_at_packaging_and_at_load(server, tmp_path):
    (tmp_path / "matplotlib").mkdir()
    (tmp_path / "matplotlib/__init__.py").write_text("from . import _c_internal_utils\n")
    server.env["PYTHONPATH"] = str(tmp_path)
    handler = server.home / "explainer.py"
    handler.write_text("from captum.attr import visualization\ndef handle(data, context): ...\n")

    packed = server.run("mserve-archive", "--model-name", "m", "--handler", handler)
    server.start()
    registered = server.register(server.model("m", handler))
    assert (packed.returncode, registered.status_code) == (1, 500)
    for told in (packed.stderr, registered.json()["message"]):
        assert "matplotlib/__init__.py:1" in told
        assert ".py:1: from captum.attr import visualization" in told
        assert "ts.torch_handler" not in told
    assert server.log().count("failed to load") == 1


def test_bad_models_do_not_hold_up_good_ones(server, puppet, gate):
    server.launch(
        puppet("stuck", atLoad=gate.hold, startupTimeout=7),
        puppet("lost", atLoad={"do": "read", "file": "handlr.py"}),
        puppet("a"),
        puppet("b"),
    )
    assert [server.predict(name, json={}).status_code for name in "ab"] == [200, 200]
    lost = eventually(lambda: server.describe("lost").get("lastFailure"))
    assert lost["location"].endswith(" in read")
    assert "handler.py" in lost["remedy"]
    assert "handlr.py" in server.predict("lost").json()["message"]

    waiting = eventually(lambda: server.describe("stuck")["workers"][0].get("loadingAt"))
    assert waiting.endswith(" in wait_for")
    assert "startupTimeout of 7 s" in server.predict("stuck").json()["message"]
    assert server.describe("stuck")["status"] == "FAILED"
    assert "stuck is still loading after 5 s, now at handler.py:" in server.console()
    ping = server.inference.get("/ping")
    assert (ping.status_code, sorted(ping.json()["failed"])) == (500, ["lost", "stuck"])


def test_ready_means_able_to_serve(server, puppet, gate):
    server.launch(puppet(atLoad=gate.hold, responseTimeout=0.001))
    gate.wait_until_entered()
    ping = server.inference.get("/ping")
    assert (ping.status_code, ping.json()["loading"]) == (503, ["m"])
    assert server.inference.get("/v2/health/ready").status_code == 503
    assert server.inference.get("/v2/health/live").status_code == 200
    gate.open()
    eventually(lambda: server.inference.get("/ping").ok)


def test_warm_up_runs_before_the_first_caller(server, puppet):
    sample = server.store / puppet(warmupFiles=["warm.json"]) / "warm.json"
    sample.write_text('{"tag": "warm-up"}')
    server.start("m")
    assert server.predict("m", json={"tag": "first"}).json()["seen"] == ["warm-up", "first"]
    sample.write_text('{"do": "fail"}')
    assert "warm-up request warm.json failed" in server.register("m", model_name="n").text


def test_fault_that_may_pass_is_retried_until_it_does(server, puppet, gate):
    at_load = {"do": "fail_unless", "file": gate.path, "kind": "ConnectionRefusedError"}
    server.launch(puppet(atLoad=at_load))
    eventually(lambda: "again in 2 s" in server.console())
    gate.open()
    assert server.predict("m", json={}).ok


def test_model_that_has_given_up_is_revived_by_scaling(server, puppet, gate):
    server.start(puppet("ok"), puppet(atLoad={"do": "read", "file": gate.path}))
    assert server.describe("m")["status"] == "FAILED"
    gate.open()
    assert server.management.put("/models/m?synchronous=true").ok
    assert server.inference.get("/ping").ok


def test_crash_while_loading_is_diagnosed(server, puppet):
    reply = server.start().register(puppet(atLoad={"do": "segfault"}))
    assert "SIGSEGV" in reply.text and " in segfault" in reply.text
    assert server.management.get("/models").json()["models"] == []


def test_cut_off_archive_is_named_and_the_rest_serve(server, puppet):
    (server.store / "cut.mar").write_bytes(b"PK\x03\x04 and no more")
    server.start("cut.mar", puppet())
    assert server.predict("m", json={}).ok
    assert "cut off or damaged" in server.describe("cut")["lastFailure"]["summary"]
    assert server.management.delete("/models/cut").ok
    assert server.inference.get("/ping").ok


@pytest.fixture
def needing(server):
    """Packages a handler that imports `greeting`, with this requirements file and these files."""
    server.env["XDG_CACHE_HOME"] = str(server.home / "cache")
    server.env["PIP_NO_INDEX"] = "1"
    server.configure(install_py_dep_per_model="true")
    source = "import greeting\ndef handle(data, context):\n    return data and [greeting.TEXT]\n"
    (server.home / "greet.py").write_text(source)

    def package(name, requirements, *files):
        (server.home / "requirements.txt").write_text(requirements)
        extras = [word for file in files for word in ("--extra-files", file)]
        command = f"mserve-archive --model-name {name} --handler greet.py --export-path store"
        assert server.run(*command.split(), "-r", "requirements.txt", *extras).returncode == 0
        return f"{name}.mar"

    return package


def wheel(folder, text):
    path = folder / "greeting-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("greeting.py", f"TEXT = {text!r}")
        file.writestr(
            "greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n"
        )
        file.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr("greeting-1.dist-info/RECORD", "")
    return path.name


def test_requirements_are_installed_once_and_for_their_model_alone(server, needing):
    for text in ("hello", "bonjour"):
        file = wheel(server.home, text)
        needing(text, file, file)
    server.start("hello.mar", "bonjour.mar", "again=hello.mar")
    answers = [server.predict(name).text for name in ("hello", "bonjour", "again")]
    assert answers == ["hello", "bonjour", "hello"]
    assert server.log().count("Installing the requirements") == 2


def test_failed_install_gives_the_installers_reason(server, needing):
    reply = server.start().register(needing("m", "./absent-1-py3-none-any.whl\n"))
    assert reply.status_code == 400
    assert "absent-1-py3-none-any.whl" in reply.json()["message"]


def test_handler_that_sets_variables_before_its_imports_gets_a_fresh_interpreter(server, tmp_path):
    handler = tmp_path / "careful.py"
    source = """
        import os, sys
        was_there = "numpy" in sys.modules
        os.environ["OMP_NUM_THREADS"] = "1"
        import numpy
        def handle(data, context):
            return [was_there]
    """
    handler.write_text(textwrap.dedent(source))
    assert server.start(server.model("m", handler)).predict("m").json() is False


def test_workers_share_the_cores_and_nothing_else(server, handlers):
    cores = usable_cores()
    server.env.pop("OMP_NUM_THREADS", None)
    server.start(server.model("m", handlers / "with_torch.py"))
    first = server.predict("m").json()
    assert (first["threads"], first["gradient"]) == (cores, [3.0])
    assert len(server.predict("m", data="row").content) < 10_000, "it holds other rows too"

    assert server.register("m", model_name="twin").ok
    twin = server.predict("twin").json()
    assert not set(twin["random"]) & set(first["random"])
    assert twin["threads"] == server.predict("m").json()["threads"] == max(1, cores // 2)

    assert server.register(server.model("own", handlers / "with_torch.py", ownThreads=5)).ok
    for name in ("m", "twin"):
        assert server.management.delete(f"/models/{name}").ok
    assert server.predict("own").json()["threads"] == 5


@pytest.mark.parametrize(
    "files, cores",
    [
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu.max": "max 100000"}, None),
    ],
)
def test_usable_cores_follow_the_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: 64)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (cores or min(64, len(os.sched_getaffinity(0))))


def test_library_that_crashes_on_import_is_named(server, tmp_path):
    (tmp_path / "numpy.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGILL)\n")
    (tmp_path / "uses.py").write_text("import numpy\ndef handle(data, context): ...\n")
    server.env["PYTHONPATH"] = str(tmp_path)
    server.configure(enable_grpc="false").start()
    message = server.register(server.model("m", tmp_path / "uses.py")).json()["message"]
    assert "SIGILL" in message and "handler.py:1" in message


def test_failed_fork_harms_no_other_worker(server, puppet, tmp_path, gate):
    failing_fork = f"""
        import os
        fork = os.fork
        def fork_unless_told():
            if os.path.exists({gate.path!r}):
                raise BlockingIOError(11, "Resource temporarily unavailable")
            return fork()
        os.fork = fork_unless_told
    """
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(failing_fork))
    server.env["PYTHONPATH"] = str(tmp_path)
    workers = server.start(puppet()).pids("m")
    gate.open()
    assert "could not be started" in server.register("m", model_name="n").text
    assert server.predict("m", json={}).json()["pid"] in workers


def test_model_that_cannot_come_back_is_not_ready(server, puppet, gate):
    gate.open()
    at_load = {"do": "fail_unless", "file": gate.path, "kind": "ConnectionRefusedError"}
    assert server.start().register(puppet(atLoad=at_load)).ok
    os.unlink(gate.path)  # noqa: PTH108
    os.kill(server.pids("m")[0], 9)
    eventually(lambda: server.inference.get("/ping").json().get("loading") == ["m"])


@pytest.mark.parametrize("interruption, status", [("unregister", 409), ("stop", 503)])
def test_interrupted_registration_says_so(server, puppet, gate, later, interruption, status):
    registration = later(server.start().register, puppet(atLoad=gate.hold))
    gate.wait_until_entered()
    if interruption == "stop":
        server.stop()
    else:
        server.management.delete("/models/m")
    assert registration.result().status_code == status

import signal
import textwrap

import pytest

STEPS = """
    import json, pathlib, time

    def step(function):
        return lambda data, context: data and [function(row) for row in data]

    def meet(row, mine, theirs):
        '''Ends only once the other branch has begun.'''
        folder = pathlib.Path(row["body"].decode())
        (folder / mine).touch()
        while not (folder / theirs).exists():
            time.sleep(0.01)
        return [mine]

    start = step(lambda row: row["body"])
    left = step(lambda row: meet(row, "left", "right"))
    right = step(lambda row: meet(row, "right", "left"))
    join = step(lambda row: {name: json.loads(value) for name, value in row.items()})
    divide = step(lambda row: 1 / int(row["body"]))
"""


@pytest.fixture
def register(server):
    (server.home / "steps.py").write_text(textwrap.dedent(STEPS))
    server.start(flags=("--disable-token-auth", "--enable-model-api"))

    def register(spec):
        (server.home / "spec.yaml").write_text(spec)
        command = "mserve-archive workflow --workflow-name w --spec-file spec.yaml --no-check"
        server.run(*command.split(), "--handler", "steps.py", "--export-path", "store", check=True)
        return server.management.post("/workflows?url=w.war")

    return register


@pytest.mark.parametrize("ending", [", left: [join], right: [join]", ""])
def test_branches_run_in_parallel_and_are_joined_by_name(server, register, tmp_path, ending):
    assert register(f"dag: {{start: [left, right]{ending}}}").ok
    reply = server.inference.post("/wfpredict/w", data=str(tmp_path))
    assert reply.json() == {"left": ["left"], "right": ["right"]}


def test_failure_names_its_node_and_the_workflow_survives_a_kill(server, register):
    assert register("dag: {start: [divide]}").ok
    server.stop(signal.SIGKILL)
    server.start(flags=("--disable-token-auth",))
    assert server.inference.post("/wfpredict/w", data="4").json() == 0.25
    reply = server.inference.post("/wfpredict/w", data="0")
    assert reply.status_code == 500
    assert "failed at divide: Prediction failed: ZeroDivisionError" in reply.json()["message"]
    assert server.management.delete("/workflows/w").status_code == 405


@pytest.mark.parametrize(
    "spec, words",
    [
        ("dag: {start: [left], left: [start]}", "form a cycle"),
        ("dag: {left: [join], right: [join]}", "exactly one start node"),
        ("dag: {start: [absent]}", "absent"),
        ("models: {m: {url: absent.mar}}\ndag: {start: [m]}", "Model not found at: absent.mar"),
    ],
)
def test_bad_workflow_is_refused_whole(server, register, spec, words):
    assert words in register(spec).json()["message"]
    assert server.management.get("/models").json()["models"] == []


def test_workflow_that_is_not_yet_or_not_at_all_restored_says_so(server, register):
    flags = ("--disable-token-auth", "--enable-model-api")
    assert register("dag: {start: [divide]}").ok
    assert "DELETE /workflows/w" in server.management.delete("/models/w__divide").text
    server.stop()
    assert server.launch(flags=flags).inference.post("/wfpredict/w", data="4").json() == 0.25
    server.stop()

    archive = server.store / "w.war"
    whole = archive.read_bytes()
    archive.write_bytes(whole[:100])
    server.start(flags=flags)
    assert server.inference.get("/ping").json()["failed"] == ["w"]
    assert "cut off" in server.inference.post("/wfpredict/w", data="4").text
    archive.write_bytes(whole)
    assert server.management.post("/workflows?url=w.war").ok and server.inference.get("/ping").ok
    assert server.management.delete("/workflows/w").ok
    assert server.inference.post("/wfpredict/w", data="4").status_code == 404

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.server import eventually

HANDLERS = Path(__file__).parent / "handlers"


@pytest.fixture
def handlers():
    return HANDLERS


@pytest.fixture
def puppet(server):
    """Adds a model that does as it is told to the server's store, and returns its name."""
    return lambda name="m", **config: server.model(name, HANDLERS / "puppet.py", **config)


class Gate:
    """A file that a handler waits for."""

    def __init__(self, path):
        self.path = str(path)
        self.hold = {"do": "hold", "gate": self.path}

    def wait_until_entered(self):
        eventually(Path(f"{self.path}.entered").exists)

    def open(self):
        Path(self.path).touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def later(gate):
    """Runs a call in a thread, and gives its future."""
    with ThreadPoolExecutor(64) as pool:
        yield pool.submit
        gate.open()


@pytest.fixture
def traffic(server, later):
    """Keeps clients predicting for the length of a block, and then checks every answer."""

    @contextlib.contextmanager
    def traffic(model="m", clients=4):
        replies, running = [], True

        def client(name):
            while running:
                reply = server.predict(model, json={"do": "echo", "value": name})
                replies.append((reply.status_code, reply.text == name))

        calls = [later(client, f"client {n}") for n in range(clients)]
        try:
            eventually(lambda: replies)
            yield replies
            so_far = len(replies)
            eventually(lambda: len(replies) > so_far + clients)
        finally:
            running = False
        for call in calls:
            call.result()
        assert set(replies) == {(200, True)}

    return traffic

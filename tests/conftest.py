import pytest
from hypothesis import settings

from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _servers(tmp_path_factory):
    made = []

    def new_server():
        made.append(Server(tmp_path_factory.mktemp("server")))
        return made[-1]

    yield new_server
    for server in made:
        server.close()


@pytest.fixture
def new_server(tmp_path_factory):
    """Makes servers that are not yet started, and ends them after the test."""
    yield from _servers(tmp_path_factory)


@pytest.fixture(scope="module")
def new_shared_server(tmp_path_factory):
    """The same, for fixtures that a whole file shares."""
    yield from _servers(tmp_path_factory)


@pytest.fixture
def server(new_server):
    return new_server()

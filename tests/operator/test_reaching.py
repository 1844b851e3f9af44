import json
import tempfile

import pytest

from mserve.cli.main import build_parser
from mserve.cli.operator_parsers import Exit
from tests.support.server import eventually, together


def keys_of(server):
    keys = json.loads((server.home / "key_file.json").read_text())
    return {role: entry["key"] for role, entry in keys.items()}


def test_a_url_gets_only_the_key_that_it_is_given(guarded):
    command = ("mserve", "predict", "echo", "hello", "--url", f"{guarded.inference.url}/")
    refused, key = guarded.run(*command), keys_of(guarded)["inference"]
    assert refused.returncode == Exit.KEY_REFUSED and "MSERVE_INFERENCE_KEY" in refused.stderr
    assert guarded.run(*command, "--key", key).stdout == "hello"
    env = guarded.env | {"MSERVE_INFERENCE_KEY": f"{key}\r\n"}
    assert guarded.run(*command, env=env).stdout == "hello"


def test_the_wrong_port_or_address_is_named_as_the_cause(guarded):
    done = guarded.run("mserve", "status", "--url", guarded.inference.url)
    assert done.returncode == Exit.FAILED and "the management address" in done.stderr
    done = guarded.run("mserve", "status", "--url", f"localhost:{guarded.management.port}")
    assert done.returncode == Exit.USAGE and "http://" in done.stderr


def test_with_no_server_the_exit_status_says_so(server):
    done = server.run("mserve", "status")
    assert done.returncode == Exit.UNREACHABLE and "mserve start" in done.stderr


def test_a_valid_key_is_never_renewed(guarded):
    before = keys_of(guarded)
    assert guarded.run("mserve", "predict", "echo", "hello", cwd="/").stdout == "hello"
    assert keys_of(guarded) == before


def test_commands_that_find_an_expired_key_renew_it_once(server, handler):
    server.start(server.model("echo", handler), flags=("--ncs",))
    file, before = server.home / "key_file.json", keys_of(server)
    keys = json.loads(file.read_text())
    keys["inference"]["expiration time"] = "2020-01-01T00:00:00.000Z"
    file.write_text(json.dumps(keys))
    answers = together(lambda text: server.run("mserve", "predict", "echo", text).stdout, "abc")
    assert answers == ["a", "b", "c"]
    assert [role for role, key in keys_of(server).items() if key != before[role]] == ["inference"]
    eventually(lambda: server.log("access_log.log").count("/predictions/") == 3)
    assert server.log("access_log.log").count("/token") == 1


def test_it_speaks_tls_and_over_unix_sockets(server, handler):
    with tempfile.TemporaryDirectory() as short:  # A socket's path has a small limit.
        server.configure(
            inference_address="https://127.0.0.1:0", management_address=f"unix:{short}/m.sock"
        ).start(server.model("echo", handler), flags=("--ncs",))
        assert server.run("mserve", "scale", "echo", 1).returncode == 0
        predict = ("mserve", "predict", "echo", "hello")
        assert server.run(*predict).stdout == "hello"
        remote = (*predict, "--url", server.inference.url, "--key", keys_of(server)["inference"])
        doubted = server.run(*remote)
        assert doubted.returncode == Exit.UNREACHABLE and "--cacert" in doubted.stderr
        assert server.run(*remote, "--insecure").stdout == "hello"


@pytest.mark.parametrize("name", ["", "m/", "m/..", "a/b/c", "m\nx"])
def test_a_name_that_could_mean_another_model_is_refused(name, capsys):
    with pytest.raises(SystemExit) as stopped:
        build_parser().parse_args(["unregister", name])
    assert stopped.value.code == Exit.USAGE and "resnet/2.0" in capsys.readouterr().err


def test_keys_that_the_operator_chose_are_found_but_never_sent_to_a_url(server, handler):
    server.configure(inference_key="from-the-file", management_key="$$CHOSEN$$")
    (server.home / "config.properties").rename(server.home / "my settings.properties")
    bare, server.env = server.env, server.env | {"CHOSEN": "from-a-variable"}
    flags = ("--ncs", "--ts-config", "my settings.properties", "--model-store", "store")
    try:
        server.run("mserve", "start", *flags, "--models", server.model("echo", handler))
        assert server.find()
        predict, elsewhere = ("mserve", "predict", "echo", "hello"), {"cwd": "/", "env": bare}
        assert server.run(*predict, **elsewhere).stdout == "hello"
        assert server.run("mserve", "scale", "echo", 1, **elsewhere).returncode == 0
        assert server.run(*predict, "--url", server.inference.url).returncode == Exit.KEY_REFUSED
    finally:
        server.run("mserve", "stop")

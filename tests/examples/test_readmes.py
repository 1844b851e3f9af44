"""Runs the examples' commands as they are written, but on free ports."""

import json
import re
import shutil
from pathlib import Path

import psutil
import pytest

from tests.support.server import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def follow(server):
    """Gives the replies of the README's requests to /predictions and /explanations, by path."""

    def follow(example):
        ports = (server.home / "config.properties").read_text()
        leftovers = shutil.ignore_patterns("model_store", "logs")
        shutil.copytree(EXAMPLES / example, server.home, ignore=leftovers, dirs_exist_ok=True)
        with (server.home / "config.properties").open("a") as properties:
            properties.write(ports)
        server.env["no_proxy"] = "127.0.0.1"
        blocks = re.findall(r"```sh\n(.*?)```", (server.home / "README.md").read_text(), re.S)
        replies = {}
        for command in "".join(blocks).replace("\\\n", "").splitlines():
            if command.startswith("curl"):
                assert server.find()
                command = command.replace("localhost:8080", server.inference.url)
                command = command.replace("localhost:8081", server.management.url)
                command += " --fail-with-body"
            done = server.run("sh", "-c", command)
            assert done.returncode == 0, (command, done.stdout, done.stderr)
            if route := re.search(r"/((predictions|explanations)/\S+)", command):
                replies[route[1]] = done.stdout
        return replies

    yield follow
    server.run("mserve", "stop")
    shutil.rmtree(server.home / "model_store", ignore_errors=True)


def weightiest(reply, key="importances"):
    reply = json.loads(reply)
    return max(zip(reply[key], reply["words"], strict=True))[1]


@pytest.mark.timeout(600)  # It may have to download four models.
def test_the_hugging_face_examples_answer_as_their_readme_says(follow):
    replies = follow("huggingface")
    assert json.loads(replies["predictions/sentiment"])[0][0]["label"] == "POSITIVE"
    assert weightiest(replies["explanations/sentiment"]) == "wonderful"
    assert replies["predictions/my_tc"] == "NEGATIVE"
    assert weightiest(replies["explanations/my_tc"]) == "dreadful"
    assert json.loads(replies["predictions/ner"])[4] == ["Oslo", "B-LOC"]
    assert weightiest(replies["explanations/ner"]) == "Oslo"
    assert replies["predictions/qa"] == "Oslo"
    assert weightiest(replies["explanations/qa"], "importances_answer_end") == "Where"
    assert re.match("The President of the United.+", replies["predictions/gpt"], re.S)
    assert json.loads(replies["explanations/gpt"])["target"] == " States"


def test_the_image_example_recognises_its_photograph(follow):
    assert "bow tie" in json.loads(follow("image_classification")["predictions/resnet-18"])


def test_the_demo_predicts_and_leaves_nothing_behind(server):
    done = server.run("sh", EXAMPLES / "huggingface" / "demo.sh")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^POSITIVE .*wonderful.*\nNEGATIVE ", done.stdout, re.M)
    assert_clean(server)


def test_a_failed_demo_leaves_nothing_behind(server):
    server.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(server.home / "empty")}
    assert server.run("sh", EXAMPLES / "huggingface" / "demo.sh").returncode != 0
    assert_clean(server)


def assert_clean(server):
    assert not any(server.tmp.iterdir())

    def running():
        folders = (process.info["cwd"] or "" for process in psutil.process_iter(["cwd"]))
        return any(folder.startswith(str(server.tmp)) for folder in folders)

    # `mserve stop` returns once the server has tidied up, just before its process ends.
    eventually(lambda: not running())

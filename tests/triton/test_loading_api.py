"""Models that load and unload others."""

import pytest

from tests.support.server import eventually, together

ROW = [[1.0, -2.0]]


def write_loader(repository, name, *needs, workers=1):
    config = "".join(f'parameters {{ key: "{n}" value {{ string_value: "" }} }} ' for n in needs)
    config += f"instance_group {{ count: {workers} kind: KIND_CPU }}"
    repository.python(name, "loader.py", repository.tensors() + config)


def order(do, model_name, **more):
    return {"parameters": {"do": do, "model_name": model_name, **more}}


@pytest.fixture(scope="module")
def models(shared_repository):
    made = shared_repository
    for name in ("early", "late", "spare", "step"):
        made.python(name, "tricks.py", made.tensors(dims="-1, 2"))
    made.ensemble("whole", ("step", {"X": "IN"}, {"Y": "OUT"}))
    write_loader(made, "boss", "early")
    write_loader(made, "middle", "late", workers=2)
    write_loader(made, "top", "middle")
    write_loader(made, "hen", "egg")
    write_loader(made, "egg", "hen")
    write_loader(made, "quitter")
    made.server.start("boss", "early")
    return made


def test_initialize_may_load_a_model_that_is_starting_beside_it(models):
    assert models.infer("early", X=ROW) == {"Y": ROW}
    assert models.server.inference.get("/v2/health/ready").status_code == 200


def test_initialize_may_load_while_a_client_waits_for_its_own_load(models):
    assert models.control("top", "load").status_code == 200
    assert models.infer("late", X=ROW) == {"Y": ROW}


def test_execute_may_load_and_unload(models):
    assert models.infer("boss", order("load_model", "spare"), X=[1.0]) == {"Y": [1]}
    assert models.infer("spare", X=ROW) == {"Y": ROW}
    assert models.infer("boss", order("unload_model", "spare"), X=[1.0]) == {"Y": [0]}


def test_ensemble_is_unloaded_with_its_steps(models):
    models.infer("boss", order("load_model", "whole"), X=[1.0])
    assert models.infer("whole", IN=ROW) == {"OUT": ROW}
    models.infer("boss", order("unload_model", "whole", unload_dependents=True), X=[1.0])
    eventually(lambda: models.index()["step"]["state"] == "UNAVAILABLE")


def test_model_that_reloads_or_unloads_itself_still_answers(models):
    models.control("quitter", "load")
    models.infer("quitter", order("load_model", "quitter"), X=[1.0])
    models.infer("quitter", order("unload_model", "quitter"), X=[1.0])
    assert models.index()["quitter"]["state"] == "UNAVAILABLE"


def test_models_that_load_each_other_fail_and_name_the_cycle(models):
    for reply in together(lambda name: models.control(name, "load"), ["hen", "egg"]):
        assert "hen -> egg -> hen" in reply.text or "egg -> hen -> egg" in reply.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (order("load_model", "nobody"), "not found"),
        (order("unload_model", "nobody"), "not found"),
        (order("load_model", "../spare"), "name"),
        (order("load_model", "spare", config="{}"), "'config' is not supported"),
    ],
)
def test_refusal_is_raised_with_its_cause(models, fields, cause):
    _, message = models.refusal("boss", fields, X=[1.0])
    assert message.startswith("TritonModelException") and cause in message


def test_both_need_the_model_api(repository):
    write_loader(repository, "boss")
    repository.server.start("boss", flags=["--ncs", "--dt"])
    for do in ("load_model", "unload_model"):
        assert "--enable-model-api" in repository.refusal("boss", order(do, "boss"), X=[1.0])[1]

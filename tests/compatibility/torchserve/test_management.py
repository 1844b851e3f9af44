"""Registering, scaling, describing, listing and removing models and workflows."""


def archive_version(lab, version):
    folder = lab.folder()
    lab.archive("shop", "version:tell", version=version, store=folder)
    return (folder / "shop.mar").rename(lab.store / f"shop-{version}.mar").name


def test_describe(server):
    described = server.describe("probe")
    assert (
        described.items()
        >= {
            "modelName": "probe",
            "modelVersion": "2.5",
            "modelUrl": "probe.mar",
            "runtime": "python",
            "minWorkers": 1,
            "maxWorkers": 1,
            "batchSize": 1,
            "maxBatchDelay": 100,
            "loadedAtStartup": True,
            "jobQueueStatus": {"remainingCapacity": 100, "pendingRequests": 0},
        }.items()
    )
    (worker,) = described["workers"]
    assert (worker["status"], worker["gpu"]) == ("READY", False)
    assert worker["pid"] == server.predict("probe").json()["pid"]
    assert isinstance(worker["id"], str) and isinstance(worker["startTime"], str)
    assert isinstance(worker["memoryUsage"], int)


def test_register_under_another_name_then_unregister(server):
    reply = server.register("probe.mar", model_name="twin", batch_size=2, max_batch_delay=5)
    assert isinstance(reply.json()["status"], str)
    assert (
        server.describe("twin").items()
        >= {"batchSize": 2, "maxBatchDelay": 5, "loadedAtStartup": False}.items()
    )
    assert server.predict("twin").json()["model_name"] == "twin"
    assert server.management.delete("/models/twin").status_code == 200
    assert server.predict("twin").status_code == 404
    assert server.management.delete("/models/twin").status_code == 404
    assert (server.store / "probe.mar").exists()


def test_asynchronous_register_is_accepted_then_ready(lab, server):
    params = {
        "url": lab.archive("later", "version:tell"),
        "initial_workers": 1,
        "synchronous": "false",
    }
    assert server.management.post("/models", params=params).status_code == 202
    server.wait_ready("later")
    assert server.predict("later").text == "1.0"


def test_refused_management_calls(server):
    api = server.management
    assert api.post("/models").status_code == 400
    assert api.post("/models?url=absent.mar").status_code == 404
    assert api.post("/models?url=probe.mar").status_code == 409
    assert api.put("/models/probe?min_worker=2&max_worker=1").status_code == 400
    assert api.put("/models/nobody?min_worker=1").status_code == 404
    assert api.put("/models/probe/9.9/set-default").status_code == 404
    assert api.get("/models/nobody").status_code == 404
    assert server.predict("probe").status_code == 200


def test_model_that_cannot_load_is_refused_and_not_listed(lab, server):
    url = lab.archive(
        "broken", "bad.py", files={"bad.py": "def handle(data, context):\n    open('absent.pt')\n"}
    )
    reply = server.management.post("/models", params={"url": url, "initial_workers": 1})
    assert reply.status_code == reply.json()["code"] == 500
    assert "broken" not in server.model_names()
    assert server.predict("probe").status_code == 200


def test_scaling_up_works_in_parallel_and_scaling_down_stops_workers(lab, server):
    server.register(lab.archive("elastic", "replies.py"), initial_workers=0)
    assert server.describe("elastic")["workers"] == []
    assert server.management.put("/models/elastic?min_worker=2&synchronous=true").status_code == 200
    assert [w["status"] for w in server.describe("elastic")["workers"]] == ["READY"] * 2

    folder = lab.folder()  # each request ends only once the other has begun
    replies = lab.together(
        lambda pair: server.predict(
            "elastic",
            json={"do": "hold", "entered": str(folder / pair[0]), "gate": str(folder / pair[1])},
        ).json(),
        ["ab", "ba"],
    )
    assert replies == [{"released": True}] * 2

    assert server.management.put("/models/elastic?min_worker=0").status_code == 202
    server.wait_ready("elastic", workers=0)
    assert server.predict("elastic", json={"do": "state"}).status_code == 503


def test_list_is_sorted_and_paged(lab, server):
    url = lab.archive("idle", "version:tell")
    for name in ("c", "a", "b"):
        server.register(url, model_name=name, initial_workers=0)
    pages, params = [], {"limit": 2}
    for _ in range(3):
        page = server.management.get("/models", params=params).json()
        pages.append([(m["modelName"], m["modelUrl"]) for m in page["models"]])
        params["next_page_token"] = page.get("nextPageToken")
    assert pages == [
        [("a", url), ("b", url)],
        [("c", url), ("probe", "probe.mar")],
        [("replies", "replies.mar")],
    ]
    assert params["next_page_token"] is None


def test_first_version_stays_default_until_set_default(lab, server):
    for version in ("1.0", "2.0"):
        server.register(archive_version(lab, version))
    assert [server.predict(p).text for p in ("shop", "shop/1.0", "shop/2.0")] == [
        "1.0",
        "1.0",
        "2.0",
    ]
    assert server.management.put("/models/shop/2.0/set-default").status_code == 200
    assert [server.predict(p).text for p in ("shop", "shop/1.0")] == ["2.0", "1.0"]
    assert server.describe("shop")["modelVersion"] == "2.0"


def test_default_version_is_removed_last(lab, server):
    for version in ("1.0", "2.0"):
        server.register(archive_version(lab, version), initial_workers=0)
    listed = server.management.get("/models/shop/all").json()
    assert sorted(v["modelVersion"] for v in listed) == ["1.0", "2.0"]
    assert server.model_names().count("shop") == 1
    codes = [
        server.management.delete(f"/models/shop/{v}").status_code for v in ("1.0", "2.0", "1.0")
    ]
    assert codes == [403, 200, 200]
    assert "shop" not in server.model_names()


def test_workflow_chains_a_function_and_a_model(lab, server):
    lab.archive("loud", "version:shout")
    url = lab.workflow(
        "greet",
        "models:\n  min-workers: 1\n  max-workers: 1\n  batch-size: 1\n  max-batch-delay: 10\n"
        "  retry-attempts: 1\n  timeout-ms: 30000\n  loud:\n    url: loud.mar\n"
        "dag:\n  prepare: [loud]\n",
        "def prepare(data, context):\n"
        "    return data and ['hello ' + row['body'].decode() for row in data]\n",
    )
    assert server.management.post("/workflows", params={"url": url}).status_code == 200
    listed = server.management.get("/workflows").json()["workflows"]
    assert [(w["workflowName"], w["workflowUrl"]) for w in listed] == [("greet", url)]
    assert server.inference.post("/wfpredict/greet", data=b"you").text == "HELLO YOU"
    assert server.management.delete("/workflows/greet").status_code == 200
    assert server.inference.post("/wfpredict/greet", data=b"you").status_code == 404

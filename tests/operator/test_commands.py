import json
import subprocess
import sys

from mserve.cli.operator_parsers import Exit

HOSTILE = "[bold]x[/oops] \x1b]0;title\x07 \x9b2J"


def mserve(server, *words, **options):
    return server.run("mserve", *words, **options)


def test_predict_takes_texts_files_and_standard_input(guarded, tmp_path):
    (tmp_path / "a.txt").write_text("from a file")
    (tmp_path / "b.JSON").write_bytes(b'\xef\xbb\xbf{"reply": "parsed"}\r\n')
    inputs = ("Très bien.", tmp_path / "a.txt", tmp_path / "b.JSON", "-", "long " * 2000)
    done = mserve(guarded, "predict", "echo", "--timeout", 60, *inputs, input="piped")
    assert done.stdout.splitlines() == ["Très bien.", "from a file", "parsed", "piped", inputs[-1]]


def test_a_pipe_gets_the_exact_bytes(guarded):
    sent = bytes(range(256)) * 4096
    command = ["mserve", "predict", "echo"]
    done = subprocess.run(command, input=sent, env=guarded.env, capture_output=True)
    assert done.stdout == sent


def test_a_mistyped_file_is_not_sent_as_a_text(guarded):
    done = mserve(guarded, "predict", "echo", "fine", "kiten.jpg")
    assert (done.returncode, done.stdout) == (Exit.USAGE, "")
    assert "no file 'kiten.jpg'" in done.stderr
    assert mserve(guarded, "predict", "echo", "--text", "kiten.jpg").stdout == "kiten.jpg"


def test_a_stream_is_printed_as_it_comes_and_a_cut_one_fails(guarded, spawn, tmp_path):
    ask = {"stream": "first\n", "gate": str(tmp_path / "gate"), "then": {"fail": "midway"}}
    process = spawn(guarded, "predict", "echo", json.dumps(ask))
    assert process.stdout.readline() == "first\n"
    (tmp_path / "gate").touch()
    assert process.wait() == Exit.FAILED
    assert "cut short" in process.stderr.read()


def test_a_server_s_text_cannot_steer_the_terminal(guarded, on_terminal):
    words = {"target": {"label": HOSTILE}, "words": [HOSTILE], "importances": [1]}
    for command in (
        ("predict", "echo", json.dumps({"reply": HOSTILE})),
        ("explain", "echo", json.dumps({"reply": words})),
        ("predict", "echo", json.dumps({"fail": HOSTILE})),
        ("status", "echo"),
    ):
        shown = on_terminal(guarded, *command)
        assert "[bold]x[/oops]" in shown, command
        assert not any(code in shown for code in ("\x1b]", "\x07", "\x9b")), command


def test_explain_colours_words_on_a_terminal_and_lists_them_in_a_pipe(guarded, on_terminal):
    reply = {"target": {"label": "GOOD"}, "words": ["fine", "long"], "importances": [2, -2]}
    command = ("explain", "echo", json.dumps({"reply": reply}))
    shown = on_terminal(guarded, *command)
    assert "48;2;70;150;255mfine" in shown and "48;2;255;130;40mlong" in shown
    assert mserve(guarded, *command).stdout == "Why GOOD\n  +2.000  fine\n  -2.000  long\n"


def test_explain_draws_an_image_s_heat_map(guarded):
    rows = mserve(guarded, "explain", "echo", "pixels").stdout.splitlines()
    assert [row.rstrip() for row in rows] == ["@" * 8] * 4 + [""] * 4


def test_a_version_is_registered_scaled_promoted_and_removed(guarded, handler):
    for version in ("1.0", "2.0"):
        archive = ("--model-name", f"v{version[0]}", "--version", version, "--handler", handler)
        packed = guarded.run("mserve-archive", *archive, "--export-path", "store")
        assert packed.returncode == 0, packed.stderr
        done = mserve(guarded, "register", f"v{version[0]}.mar", "--name", "shop")
        assert "registered with 1 initial workers" in done.stdout, done.stderr

    assert mserve(guarded, "scale", "shop/2.0", "--max", 3, 2, "--share", "25%").returncode == 0
    old, new = json.loads(mserve(guarded, "status", "shop", "--json").stdout)["models"]
    assert (old["isDefault"], new["trafficShare"], new["maxWorkers"]) == (True, 25, 3)
    assert [worker["status"] for worker in new["workers"]] == ["READY", "READY"]

    assert mserve(guarded, "scale", "shop/2.0", "--default").returncode == 0
    assert mserve(guarded, "unregister", "shop/1.0").returncode == 0
    assert mserve(guarded, "predict", "shop/1.0", "hello").returncode == Exit.NOT_FOUND


def test_status_names_a_failed_model_and_exits_with_not_ready(server, handler):
    (server.store / "torn.mar").write_text("not an archive")
    broken = server.model("broken", handler, faultAtLoad="no such wheel")
    server.start(server.model("echo", handler), broken, "torn.mar")
    server.predict("echo", data="hello")
    done = mserve(server, "status")
    rows = {line.split()[0]: line.split() for line in done.stdout.splitlines() if line}
    assert done.returncode == Exit.NOT_READY
    assert rows["echo/1.0"][1:4] == ["READY", "1/1", "cpu"] and rows["echo/1.0"][-2:] == ["1", "0"]
    assert rows["broken/1.0"][1] == rows["torn"][1] == "FAILED"
    assert "no such wheel" in done.stdout and "Traceback" not in done.stdout
    assert "Traceback" in mserve(server, "status", "broken").stdout
    assert mserve(server, "status", "echo").returncode == Exit.OK


def test_watching_shows_the_rate_logs_one_line_and_lets_the_server_stop(server, handler, spawn):
    server.start(server.model("echo", handler))
    watcher = spawn(server, "status", "--watch", "--json")
    assert json.loads(watcher.stdout.readline())["models"][0]["recent"]["requestsPerSecond"] == 0
    for _ in range(3):
        server.predict("echo", data="hello")
    models = (json.loads(line)["models"][0] for line in watcher.stdout)
    recent = next(model for model in models if model["counts"]["requests"] == 3)["recent"]
    assert recent["requestsPerSecond"] > 0 and recent["meanBatchSize"] == 1
    assert server.stop() == 0
    assert watcher.wait() == Exit.UNREACHABLE
    assert server.log("access_log.log").count("GET /status") == 1


def test_the_parser_imports_nothing_heavy():
    heavy = "{'aiohttp', 'rich', 'asyncio', 'msgspec', 'psutil'}"
    code = f"import sys, mserve.cli.main as m; m.build_parser(); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_folder_or_a_closed_input_is_refused_before_anything_is_sent(guarded):
    done = guarded.run("mserve", "predict", "echo", "hello", "store")
    assert (done.returncode, done.stdout) == (Exit.USAGE, "") and "--text" in done.stderr
    assert guarded.run("sh", "-c", "mserve predict echo <&-").returncode == Exit.USAGE

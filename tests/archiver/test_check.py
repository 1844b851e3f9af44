from pathlib import Path

import pytest

HANDLE = "\ndef handle(data, context):\n    return data\n"


def lazily(statement):
    return f"def handle(data, context):\n    {statement}\n"


def test_missing_package_is_traced_through_the_archives_files(project, archive):
    project({"handler.py": "import one" + HANDLE, "one.py": "import os\nimport absent_pkg"})
    result = archive("--extra-files", "one.py")
    assert result.code == 1
    assert not Path("store").exists()
    assert "handler.py:1: import one\n    one.py:2: import absent_pkg" in result.error
    assert "pip install absent_pkg" in result.error
    assert archive("--extra-files", "one.py", "--no-check").code == 0


@pytest.mark.parametrize(
    "source, fix",
    [
        ("import helper" + HANDLE, "--extra-files src/helper.py"),
        ("from shop.words import x" + HANDLE, "--extra-files src/shop --keep-folders"),
        (lazily("import helper"), "--extra-files src/helper.py"),
        (lazily("from shop import words"), "--extra-files src/shop --keep-folders"),
        (lazily("__import__('helper')"), "--extra-files src/helper.py"),
    ],
)
def test_forgotten_file_is_an_error_whose_fix_works(project, archive, monkeypatch, source, fix):
    folder = project({"src/h.py": source, "src/helper.py": "", "src/shop/words.py": "x = 1"})
    monkeypatch.setenv("PYTHONPATH", str(folder / "src"))
    result = archive(handler="src/h.py")
    assert (result.code, result.names) == (1, None)
    assert fix in result.error
    assert archive(*fix.split(), handler="src/h.py").code == 0


def test_forgotten_part_of_a_package_is_an_error(project, archive):
    project({"handler.py": lazily("from shop import a, b"), "shop/a.py": "", "shop/b.py": ""})
    assert "shop.b is imported" in archive("--extra-files", "shop/a.py", "--keep-folders").error


def test_absent_package_inside_a_function_is_a_warning(project, archive):
    project({"handler.py": lazily("import absent_pkg")})
    result = archive()
    assert result.code == 0
    assert "handler.py:2: import absent_pkg" in result.warnings


def test_imports_that_may_fail_or_never_run_draw_no_complaint(project, archive):
    source = """
        import contextlib, sys, typing
        if typing.TYPE_CHECKING:
            import helper
        if sys.platform == "win32":
            import winreg
        def handle(data, context):
            try:
                import absent_one
            except (OSError, ImportError):
                import absent_two
            with contextlib.suppress(ImportError):
                import absent_three
        if __name__ == "__main__":
            import helper
    """
    project({"handler.py": source, "helper.py": ""})
    result = archive()
    assert (result.code, result.warnings) == (0, "")


def test_forgotten_file_with_an_installed_namesake_is_a_warning(project, archive):
    project({"handler.py": "import statistics" + HANDLE, "statistics.py": ""})
    assert "--extra-files statistics.py" in archive().warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_excuse_an_absent_module(project, archive, encoding):
    project({"handler.py": "import absent_pkg" + HANDLE, "r.txt": "# none\r\n".encode(encoding)})
    assert archive("-r", "r.txt").code == 1
    project({"r.txt": "other-name==1.0\r\n".encode(encoding)})
    result = archive("-r", "r.txt")
    assert (result.code, "absent_pkg" in result.warnings) == (0, True)


def test_requirements_excuse_a_version_that_they_pin_but_no_forgotten_file(project, archive):
    project({"handler.py": "from yaml import gone" + HANDLE, "r.txt": "rich", "helper.py": ""})
    assert archive("-r", "r.txt").code == 1
    project({"r.txt": "PyYAML==3.0"})
    assert archive("-r", "r.txt").code == 0
    project({"handler.py": "import absent_pkg\nimport helper" + HANDLE})
    assert "--extra-files helper.py" in archive("-r", "r.txt").error


def test_model_file_of_a_builtin_handler_is_checked(project, archive):
    project({"net.py": "import absent_pkg"})
    result = archive("--model-file", "net.py", handler="image_classifier")
    assert (result.code, "net.py:1" in result.error) == (1, True)


def test_check_neither_calls_the_handler_nor_waits_for_its_threads(project, archive):
    source = """
        import threading
        threading.Thread(target=threading.Event().wait).start()
        open("made_on_import.txt", "w").close()
        class Handler:
            def __init__(self): raise RuntimeError
            def handle(self, data, context): raise RuntimeError
    """
    project({"handler.py": source})
    assert archive().names == {"handler.py"}


def test_hung_import_is_reported_with_its_stack(project, archive):
    project({"handler.py": "import time\ndef connect():\n    time.sleep(600)\nconnect()"})
    result = archive("--check-timeout", "1")
    assert '"handler.py", line 3 in connect' in result.error
    assert "--check-timeout" in result.error


@pytest.mark.parametrize(
    "source, told",
    [
        ("import os\nos.kill(os.getpid(), 11)", ["Segmentation fault", '"handler.py", line 2']),
        ("import os\nprint('no licence')\nos._exit(3)", ["exit code 3", "no licence"]),
        ("def predict(data, context): pass", ["no entry point", "predict"]),
    ],
)
def test_other_ways_to_fail_are_explained(project, archive, source, told):
    project({"handler.py": source})
    result = archive()
    assert (result.code, result.names) == (1, None)
    assert all(part in result.error for part in told), result.error


def test_inspect_shows_the_archive_and_checks_it_here(project, archive, command):
    project({"handler.py": "import absent_pkg" + HANDLE, "vocab.txt": "x" * 2000})
    archive("--extra-files", "vocab.txt", "--no-check")
    result = command("inspect", "store/m.mar")
    assert '"modelName": "m"' in result.out
    assert "2.0 kB  vocab.txt" in result.out
    assert (result.code, "absent_pkg" in result.error) == (1, True)
    assert command("inspect", "store/m.mar", "--no-check").code == 0


def test_sample_is_run_before_anything_is_written(project, archive):
    source = "def handle(data, context):\n    return data and [open('reply.txt').read()]\n"
    project({"handler.py": source, "reply.txt": "it works", "input.txt": "hello"})
    failed = archive("--sample", "input.txt")
    assert (failed.code, failed.names) == (1, None)
    assert "reply.txt" in failed.error + failed.out
    passed = archive("--sample", "input.txt", "--extra-files", "reply.txt")
    assert (passed.code, "it works" in passed.out) == (0, True)

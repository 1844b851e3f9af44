import gzip
import io
import json
import shutil
import stat
import tarfile
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_archiver.errors import ArchiveError
from mserve_archiver.manifest import check_name, check_version, read_manifest
from mserve_archiver.unpack import model_root, unpack

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def zipped(files, link=False, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFLNK if link else stat.S_IFREG) << 16
            archive.writestr(info, content, method)
    return buffer.getvalue()


def tarred(files, link=False):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.type = len(content), tarfile.SYMTYPE if link else tarfile.REGTYPE
            archive.addfile(info, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


def unpacked(content):
    """Every file that appears, even outside the destination."""
    with tempfile.TemporaryDirectory() as temporary:
        archive, folder = Path(temporary, "m.mar"), Path(temporary, "a/b/out")
        archive.write_bytes(content)
        try:
            unpack(archive, folder, max_bytes=1 << 20, max_files=20)
        finally:
            files = [path for path in Path(temporary, "a").rglob("*") if path.is_file()]
            assert all(path.is_relative_to(folder) for path in files)
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}


both_kinds = pytest.mark.parametrize("build", [zipped, tarred])


@both_kinds
def test_windows_and_dotted_names_are_understood(build):
    assert unpacked(build({"lib\\a.py": b"a", "./b": b"b"})) == {"lib/a.py": b"a", "b": b"b"}


@both_kinds
@pytest.mark.parametrize(
    "files, complaint",
    [
        ({"../x": b""}, "outside"),
        ({"a/../../x": b""}, "outside"),
        ({"..\\x": b""}, "outside"),
        ({"C:\\x": b""}, "outside"),
        ({"big": bytes(2 << 20)}, "limit of 1,048,576"),
        ({str(n): b"" for n in range(21)}, "limit of 20 files"),
        ({"d/" * 30 + "x": b""}, "limit of 20 files"),
        ({"x": b"", "x/y": b""}, "Cannot unpack m.mar"),
    ],
)
def test_dangerous_archive_is_refused(build, files, complaint):
    with pytest.raises(ArchiveError, match=complaint):
        unpacked(build(files))


@both_kinds
def test_absolute_names_and_links_are_refused(build, tmp_path):
    with pytest.raises(ArchiveError, match="outside"):
        unpacked(build({str(tmp_path / "x"): b""}))
    with pytest.raises(ArchiveError, match="is a link"):
        unpacked(build({"x": b""}, link=True))


@pytest.mark.parametrize(
    "build, complaint",
    [
        (lambda: b"", "empty"),
        (lambda: b"<!DOCTYPE html>", "begins with b'<!DOCTYPE"),
        (lambda: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda: zipped({"x": b"x"}, method=zipfile.ZIP_BZIP2), "other than deflate"),
        (lambda: tarred({"x" * (4 << 20): b""}), "more data than its members declare"),
    ],
)
def test_other_files_are_refused_for_what_they_are(build, complaint):
    with pytest.raises(ArchiveError, match=complaint):
        unpacked(build())


@both_kinds
def test_archive_cut_off_anywhere_is_refused(build):
    whole = build({"a": b"one", "b": b"two"})
    for length in range(2, len(whole), 3):
        with pytest.raises(ArchiveError, match="cut off"):
            unpacked(whole[:length])


@both_kinds
@quick
@given(st.data())
def test_damage_is_harmless_or_an_archive_error(build, data):
    files = {"a": b"one" * 50, "lib/b": b"two"}
    content = bytearray(build(files))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert set(unpacked(content).values()) <= set(files.values())
    except ArchiveError as error:
        assert "m.mar" in str(error)


def test_full_disk_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(ArchiveError, match="is full"):
        unpacked(zipped({"a": bytes(11)}))


@pytest.mark.parametrize(
    "files, root",
    [
        (["m/h.py", "__MACOSX/m/._h.py", ".DS_Store"], "m"),
        (["MAR-INF/MANIFEST.json"], ""),
        (["lib/a.py", "h.py"], ""),
    ],
)
def test_only_a_lone_subfolder_is_entered(project, files, root):
    folder = project({f"out/{name}": "" for name in files}) / "out"
    assert model_root(folder) == folder / root


def manifest_from(content):
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, "MAR-INF").mkdir()
        Path(temporary, "MAR-INF/MANIFEST.json").write_bytes(content)
        return read_manifest(Path(temporary))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_manifest_is_read_however_it_was_saved(encoding):
    text = '{"model":\r\n {"modelName": "m ", "modelVersion": 1.0, "configFile": ""}}\r\n'
    manifest = manifest_from(text.encode(encoding))
    assert (manifest.name, manifest.version, manifest.config_file) == ("m", "1.0", None)


@pytest.mark.parametrize(
    "content",
    [
        b"{",
        b"[]",
        b"[" * 100_000,
        b'{"model": 3}',
        b'{"model": {"handler": ["h.py"]}}',
        b'{"model": {"configFile": "../c.yaml"}}',
        b'{"model": {"serializedFile": "/w.pt"}}',
    ],
    ids=lambda content: content[:40].decode(),
)
def test_bad_manifest_is_refused(content):
    with pytest.raises(ArchiveError, match=r"(?i)manifest"):
        manifest_from(content)


@quick
@given(st.text("./\\a:\0 ", max_size=8))
def test_accepted_file_name_stays_in_the_folder(name):
    try:
        manifest = manifest_from(json.dumps({"model": {"configFile": name}}).encode())
    except ArchiveError:
        return
    assert Path("/model", manifest.config_file or "").resolve().is_relative_to("/model")


@pytest.mark.parametrize("check", [check_name, check_version])
@pytest.mark.parametrize("text", ["", "..", "a\n", "a/b", "a\\b", "a\u2028b", "a" * 300])
def test_unsafe_name_or_version_is_refused(check, text):
    check("v1.0-b_2")
    with pytest.raises(ArchiveError):
        check(text)

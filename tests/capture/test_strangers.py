"""An archive from anyone stays inside its folder and within the limits."""

import gzip
import io
import json
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gate.capture import archive, tree
from gate.capture.manifest import MANIFEST, read_manifest
from gate.capture.record import take_capture
from gate.capture.tree import FILE, Entry
from gate.config.setup import Setup
from gate.model.errors import GateError
from tests.lab import machines
from tests.lab.subject import Subject, gate

quick = settings(max_examples=200, deadline=None, derandomize=True)
SYS = ("sys", tarfile.DIRTYPE, "")


def tar_of(*members):
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as packed:
        for name, kind, text in members:
            member, data = tarfile.TarInfo(name), text.encode() if kind == tarfile.REGTYPE else b""
            member.type, member.size, member.linkname = kind, len(data), "" if data else text
            packed.addfile(member, io.BytesIO(data))
    return gzip.compress(plain.getvalue(), 1)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    subject = Subject(machines.gpu_node(folder / "root", gpus=1, link_layer="Ethernet"), folder).learn()
    return take_capture(Setup(str(subject.config), str(subject.root), str(folder), "n1"))


def refusal(path):
    run = gate("check", "--root", path)
    assert run.code == 2 and not run.out
    return run.err


names = st.lists(st.sampled_from(["a", "a", "b", "sys", "..", "."]), min_size=1, max_size=3).map("/".join)
targets = st.lists(st.sampled_from(["..", "..", "a", "b", "sys"]), min_size=1, max_size=4).map("/".join)
kinds = st.sampled_from([tarfile.SYMTYPE] * 3 + [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.LNKTYPE])


@quick
@given(st.lists(st.tuples(names, kinds, targets), max_size=4))
@example([("a/b", tarfile.SYMTYPE, ".."), ("b", tarfile.SYMTYPE, "a/b/..")])
@example([("a/b", tarfile.SYMTYPE, ".."), ("a/b/b", tarfile.SYMTYPE, "../..")])
@example([("a/b/b", tarfile.SYMTYPE, "../.."), ("a/b", tarfile.SYMTYPE, "..")])
def test_nothing_is_written_outside_and_no_link_leads_there(members):
    with tempfile.TemporaryDirectory() as outer:
        folder = Path(outer, "1/2/3/4/5").resolve()
        folder.mkdir(parents=True)
        try:
            tree.lay_out(archive.unpack(tar_of(SYS, *members)), str(folder))
        except GateError:
            return
        found = [Path(top, name) for top, folders, files in os.walk(outer) for name in folders + files]
        assert len([path for path in found if folder not in path.parents]) == 5
        assert all(Path(os.path.realpath(path)).is_relative_to(folder) for path in found if path.is_symlink())


@quick
@given(st.data())
def test_a_damaged_archive_is_read_or_refused(data):
    plain = bytearray(gzip.decompress(tar_of(SYS, ("sys/" + "n" * 120, tarfile.REGTYPE, "text"))))[:3072]
    for at, byte in data.draw(st.lists(st.tuples(st.integers(0, 2047), st.integers(0, 255)), max_size=6)):
        plain[at] = byte
    for start in (0, 512, 1536):  # mend the checksums, so that the damage is looked at
        plain[start + 148 : start + 156] = b"%06o\0 " % tarfile.calc_chksums(plain[start : start + 512])[0]
    packed = gzip.compress(plain)
    try:
        assert "sys" in archive.unpack(packed[: data.draw(st.sampled_from([None, None, -9, 20]))])
    except GateError as error:
        assert str(error)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "address", "a"]), inner)
    ),
    max_leaves=4,
)


@quick
@given(st.data())
def test_a_damaged_manifest_is_read_or_refused(sound, data):
    document = json.loads(sound[MANIFEST].data)
    profile = document["settings"]["profile"]
    table = data.draw(st.sampled_from([document, document["settings"], profile, profile["ports"][0]]))
    table[data.draw(st.sampled_from(sorted(table)))] = data.draw(values)
    try:
        manifest = read_manifest({MANIFEST: Entry(FILE, json.dumps(document).encode())})
        assert manifest.config(manifest.node).settings_for(manifest.node).deadline <= 100
    except GateError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("../x", tarfile.REGTYPE, "x")], "not a plain path"),
        ([("{folder}/x", tarfile.REGTYPE, "x")], "not a plain path"),
        ([("sys/x", tarfile.SYMTYPE, "{folder}")], "may lead out"),
        ([("sys/x", tarfile.LNKTYPE, "{folder}/x")], "hard link"),
        ([("dev/kmsg", tarfile.CHRTYPE, "")], "device"),
        ([("sys/ndevs/0", tarfile.REGTYPE, "../../../x")], 'holds ".."'),
        ([("sys/config", tarfile.REGTYPE, "../x"), ("sys/0", tarfile.SYMTYPE, "config")], "leads to a file"),
        ([("etc/nccl.conf", tarfile.FIFOTYPE, "")], "a pipe or a link"),
        ([("a", tarfile.REGTYPE, "1"), ("a", tarfile.REGTYPE, "2")], "twice"),
        ([("a/" * 70 + "x", tarfile.REGTYPE, "x")], "not a plain path"),
        ([("big", tarfile.REGTYPE, "x" * (tree.FILE_LIMIT + 1))], "larger than 8 MiB"),
        ([(f"{top}/{'a/' * 60}x", tarfile.DIRTYPE, "") for top in range(900)], "more than 50000 entries"),
        ([(MANIFEST, tarfile.REGTYPE, '{"version": 2}')], "has version 2"),
    ],
)
def test_each_refusal_names_its_cause(members, cause, tmp_path):
    members = [
        [word.replace("{folder}", str(tmp_path)) if isinstance(word, str) else word for word in each]
        for each in members
    ]
    (tmp_path / "in.tar.gz").write_bytes(tar_of(SYS, *members))
    assert cause in refusal(tmp_path / "in.tar.gz")
    assert os.listdir(tmp_path) == ["in.tar.gz"]


def test_what_is_no_archive_or_a_bomb_is_refused(sound, tmp_path):
    causes = {
        "no sound .tar.gz": b"mode = 'observe'\n",
        "cut short": archive.pack(sound)[:-100],
        "unpacks to more than 64 MiB": gzip.compress(bytes(1 << 20)) * 4096,
        "larger than 16 MiB": bytes(archive.PACKED_LIMIT + 1),
        "no sys folder": tar_of(("notes.txt", tarfile.REGTYPE, "hello")),
    }
    for cause, data in causes.items():
        (tmp_path / "in").write_bytes(data)
        assert cause in refusal(tmp_path / "in")


def test_an_archive_that_a_browser_has_unzipped(sound):
    assert archive.unpack(gzip.decompress(archive.pack(sound))) == sound


def test_an_unpacked_folder_is_held_to_the_same_rules(sound, tmp_path):
    tree.lay_out(sound, str(tmp_path))
    assert gate("check", "--root", tmp_path).code == 0
    (tmp_path / "sys/elsewhere").symlink_to(tmp_path.parent)
    assert "may lead out" in refusal(tmp_path)


def test_its_settings_cannot_name_a_program(sound, tmp_path):
    document = json.loads(sound[MANIFEST].data)
    document["settings"]["site_checks"] = [{"name": "x", "command": ["/bin/touch", str(tmp_path / "ran")]}]
    (tmp_path / "in").write_bytes(
        archive.pack({**sound, MANIFEST: Entry(FILE, json.dumps(document).encode())})
    )
    assert gate("check", "--full", "--root", tmp_path / "in").code == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["nvml", "processes", "limits"])
@pytest.mark.parametrize("text", ['{"x": 1}', '{"0000:13:00.0": {"nvlinks": "4", "pids": 1}}', "[]"])
def test_garbled_recordings_are_refused(sound, name, text, tmp_path):
    (tmp_path / "in").write_bytes(
        archive.pack({**sound, f"recorded/{name}.json": Entry(FILE, text.encode())})
    )
    assert f"{name}.json is garbled" in refusal(tmp_path / "in")

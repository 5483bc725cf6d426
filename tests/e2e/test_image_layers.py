"""What hutch-image makes of a layer's entries, hostile ones included."""

import os
import random
import stat
import subprocess
import tarfile
import zlib

import pytest

from harness import IS_ROOT
from images import (
    MIB,
    MTIME,
    Image,
    compress,
    entry,
    file,
    folder,
    hard_link,
    sha256,
    symlink,
    tar,
)
from unpacker import Unpacker


@pytest.fixture
def unpacker():
    with Unpacker() as made:
        yield made


def listing(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


def is_whiteout(path):
    return stat.S_ISCHR(path.lstat().st_mode) and path.lstat().st_rdev == 0


def is_opaque(path):
    return os.listxattr(path) != [] and os.getxattr(path, "user.overlay.opaque") == b"y"


def test_types_modes_and_times_are_kept(unpacker):
    root = unpacker.layer(
        tar(
            folder("./", mode=0, uid=7),
            folder("tmp", mode=0o1777),
            folder("closed", mode=0o555),
            file("closed/su", "program", 0o4755, mtime=MTIME + 0.5),
            symlink("closed/link", "/no/such/file"),
            entry("tmp/pipe", tarfile.FIFOTYPE, mode=0o640),
            hard_link("closed/again", "./closed/su"),
            hard_link("closed/su", "closed/su"),
            file("tmp/omitted/parents/file"),
        )
    )
    modes = {name: stat.filemode((root / name).lstat().st_mode) for name in listing(root)}
    assert modes == {
        "closed": "dr-xr-xr-x",
        "closed/again": "-rwsr-xr-x",
        "closed/link": "lrwxrwxrwx",
        "closed/su": "-rwsr-xr-x",
        "tmp": "drwxrwxrwt",
        "tmp/omitted": "drwxr-xr-x",
        "tmp/omitted/parents": "drwxr-xr-x",
        "tmp/omitted/parents/file": "-rw-r--r--",
        "tmp/pipe": "prw-r-----",
    }
    assert root.stat().st_mode == 0o40777
    assert (root / "closed/su").stat().st_mtime == MTIME + 0.5
    assert {(root / name).lstat().st_mtime for name in ["tmp", "closed", "closed/link"]} == {MTIME}
    assert (root / "closed/again").samefile(root / "closed/su")
    assert (root / "closed/su").read_text() == "program"
    assert os.readlink(root / "closed/link") == "/no/such/file"


def test_owners_are_kept_where_there_are_ids_for_them(unpacker):
    if IS_ROOT:
        unpacker.wrapper = []
    root = unpacker.layer(
        tar(file("mail", mode=0o2755, uid=8, gid=42), file("far", uid=1_000_000_000, gid=65536))
    )
    owners = [((root / name).stat().st_uid, (root / name).stat().st_gid) for name in listing(root)]
    assert owners == ([(65534, 65534), (8, 42)] if IS_ROOT else [(os.getuid(), os.getgid())] * 2)
    assert (root / "mail").stat().st_mode & stat.S_ISGID


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_names_keep_their_bytes(unpacker, format):
    names = ["caf\u00e9", "cafe\u0301", "\udcff", "line\nbreak", "back\\slash", "._mac", "é" * 120]
    entries = [file(name) for name in names] + [symlink("link", "e\u0301" * 60)]
    root = unpacker.layer(tar(*entries, hard_link("same", names[-1]), format=format))
    assert listing(root) == sorted([*names, "link", "same"])
    assert os.readlink(root / "link") == "e\u0301" * 60


def test_devices_and_extended_attributes_are_left_out(unpacker):
    forged = {f"SCHILY.xattr.user.overlay.{name}": "y" for name in ["opaque", "redirect"]}
    root = unpacker.layer(
        tar(
            folder("dev", pax_headers=forged),
            entry("dev/null", tarfile.CHRTYPE, devmajor=1, devminor=3),
            entry("dev/whiteout", tarfile.CHRTYPE),
            entry("dev/disk", tarfile.BLKTYPE, devmajor=8),
        )
    )
    assert listing(root) == ["dev"]
    assert os.listxattr(root / "dev") == []


def test_whiteouts_become_those_of_overlayfs(unpacker):
    root = unpacker.layer(
        tar(
            file("etc/.wh.gone"),
            hard_link("etc/.wh.linked", "etc/.wh.gone"),
            file("emptied/new"),
            file("emptied/.wh..wh..opq"),
            file("kept", "this layer's"),
            file(".wh.kept"),
            file(".wh.before"),
            file("before/new"),
            folder("after"),
            file(".wh.after"),
            file(".wh..wh.plnk/1.2"),
        )
    )
    found = {name: root / name for name in listing(root)}
    assert [name for name in found if is_whiteout(found[name])] == ["etc/gone", "etc/linked"]
    assert [name for name in found if is_opaque(found[name])] == ["after", "before", "emptied"]
    assert (root / "kept").read_text() == "this layer's"
    assert (root / "emptied/new").exists()
    assert not any(".wh." in name for name in found)


def test_a_file_system_without_extended_attributes_is_explained(unpacker):
    cover = 'exec 3<"$0/archive"; rm "$0/archive"; mount -t ramfs none "$0"; cat <&3 >"$0/archive"'
    unpacker.prelude = ["unshare", "--mount", "sh", "-ec", f'{cover}; exec "$@"', unpacker.draft]
    assert "such as ext4" in unpacker.refusal(tar(file("etc/.wh..wh..opq")))


def test_a_later_entry_replaces_an_earlier_one(unpacker):
    root = unpacker.layer(
        tar(
            file("a/deep/file"),
            file("a", "file"),
            symlink("b", unpacker.canary),
            file("b", "not through the link"),
            symlink("c", unpacker.canary.parent),
            folder("c", mode=0o700),
            file("d", "shared"),
            hard_link("e", "d"),
            file("d", "its own"),
        )
    )
    assert listing(root) == ["a", "b", "c", "d", "e"]
    contents = [(root / name).read_text() for name in "abde"]
    assert contents == ["file", "not through the link", "its own", "shared"]


def test_links_resolve_inside_the_layer(unpacker):
    outside = unpacker.canary.parent
    root = unpacker.layer(
        tar(
            symlink("bin", "usr/bin"),
            file("bin/tool"),
            file("/absolute/./../plain"),
            symlink("a/up", "../../../outside"),
            file("a/up/canary", "relative"),
            symlink("a/out", outside),
            file("a/out/canary", "absolute"),
            hard_link("linked", "a/out/canary"),
            symlink("pointer", unpacker.canary, mode=0o777, uid=5),
            hard_link("same-pointer", "pointer"),
            file("a/out/.wh.canary"),
        )
    )
    assert (root / "usr/bin/tool").is_file() and (root / "plain").is_file()
    assert (root / "outside/canary").read_text() == "relative"
    assert (root / str(unpacker.canary)[1:]).read_text() == "absolute"
    assert (root / "linked").read_text() == "absolute"
    assert (root / "same-pointer").is_symlink()


DEEP = "/".join(["d"] * 100)
REFUSED = {
    "climbs": ([file("../../outside/canary")], "climbs out"),
    "climbs later": ([folder("a"), file("a/../../b")], "climbs out"),
    "climbs from the root": ([file("/../b")], "climbs out"),
    "whiteout climbs": ([file("../../outside/.wh.canary")], "climbs out"),
    "whiteout of the parent": ([file(".wh...")], "names no file"),
    "link climbs": ([hard_link("a", "../../outside/canary")], "climbs out"),
    "link to the host": ([hard_link("a", "/etc/passwd")], "no file of its layer"),
    "link by a link": ([symlink("a", "../../outside"), hard_link("b", "a/canary")], "no file of"),
    "link to a lower layer": ([hard_link("a", "lower")], "no file of its layer"),
    "link to a whiteout": ([file(".wh.a"), hard_link("b", "a")], "no file of its layer"),
    "loop": ([symlink("a", "b"), symlink("b", "a"), file("a/c")], "too many symbolic links"),
    "file as a folder": ([file("a"), file("a/b")], "a is not a folder"),
    "long path": ([file("/".join(["n" * 200] * 21))], "4095 bytes"),
    "long name": ([file("n" * 256)], "too long"),
    "deep": ([file(f"{DEEP}/{DEEP}")], "128 levels"),
    "deep by a link": ([symlink("a", DEEP), file(f"a/{DEEP}")], "128 levels"),
    "name that forges a line": ([file("../\nDone\x1b[2J\x9b")], "../?Done?[2J?"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_hostile_entry_is_refused(unpacker, case):
    entries, reason = REFUSED[case]
    lower = tar(file("lower"))
    refusal = unpacker.refusal(Image(lower, tar(file("first"), *entries)).archive())
    assert refusal.startswith("layer 2 of 2") and reason in refusal
    assert os.listdir(unpacker.draft) == [sha256(lower)]


def sparse_tar(tmp_path, size, format):
    with (tmp_path / "sparse").open("wb") as sparse:
        sparse.seek(size // 2)
        sparse.write(b"middle")
        sparse.truncate(size)
    return subprocess.check_output(["tar", "-cS", "-H", format, "-C", tmp_path, "sparse"])


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_file_counts_at_its_full_size(unpacker, tmp_path, format):
    root = unpacker.layer(sparse_tar(tmp_path, 8 * MIB, format))
    assert (root / "sparse").read_bytes() == bytes(4 * MIB) + b"middle" + bytes(4 * MIB - 6)
    assert "limit of 64 MiB" in unpacker.refusal(sparse_tar(tmp_path, 1 << 40, format))


BOMBS = {
    "one file": lambda: Image(tar(file("zeros", bytes(8 * MIB)))).archive(),
    "layers together": lambda: Image(*(tar(file(n, bytes(MIB))) for n in "abc")).archive(),
    "empty files": lambda: tar(*(file(str(number)) for number in range(600))),
    "omitted folders": lambda: tar(*(file(f"{number}/{DEEP}") for number in range(6))),
    "after the end": lambda: Image(tar(file("a")) + bytes(8 * MIB)).archive(),
    "the archive itself": lambda: compress(tar(file("a")) + bytes(8 * MIB), "zstd"),
}


@pytest.mark.parametrize("case", BOMBS)
def test_a_bomb_stops_at_the_limit(unpacker, case):
    refusal = unpacker.refusal(BOMBS[case](), max_bytes=2 * MIB)
    assert "limit of 2 MiB" in refusal and "install.disk_mb" in refusal


@pytest.mark.slow
def test_entries_that_make_no_file_are_limited_too(unpacker):
    headers = zlib.compress(entry("a", tarfile.CHRTYPE)[0].tobuf() * 10_000, 1, wbits=31)
    image = Image(b"")
    image.manifest["layers"] = [image.add(headers * 101, "tar+gzip")]
    assert "1000000 entries" in unpacker.refusal(image.seal().archive(), max_bytes=1 << 30)


def test_random_entries_never_leave_the_layer(unpacker):
    draw = random.Random(3)
    parts = ["a", "b", "a", "b", "..", ".", ".wh.a", "outside", "canary", ".wh..wh..opq"]
    targets = ["..", "../..", "/", "a", "b", "../../outside", unpacker.canary.parent]

    def path():
        return "/".join([draw.choice("ab"), *draw.choices(parts, k=draw.randrange(3))])

    makers = [
        lambda: file(path()),
        lambda: folder(path()),
        lambda: symlink(path(), draw.choice(targets)),
        lambda: symlink(path(), draw.choice(targets)),
        lambda: hard_link(path(), path()),
    ]
    layers = (tar(*(draw.choice(makers)() for _ in range(5))) for _ in range(60))
    assert {unpacker.attempt(layer)[0].returncode for layer in layers} == {0, 1}

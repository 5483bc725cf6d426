"""How hutch-image reads archives and registries, and what it verifies."""

import os
import random

import pytest

from images import (
    ARCHITECTURE,
    MIB,
    Image,
    compress,
    encode,
    file,
    sha256,
    skopeo,
    symlink,
    tar,
    tar_of,
)
from registries import LOGIN_BASE64, DockerRegistry, FakeRegistry, make_certificate
from unpacker import Unpacker

NOISE = random.Random(1).randbytes(20_000)
LOWER = tar(file("etc/lower", NOISE))
UPPER = tar(file("etc/upper", "upper"))
COMPRESSIONS = ["cat", "gzip", "zstd", "xz", "bzip2"]
HERE = f"linux/{ARCHITECTURE}"


@pytest.fixture
def unpacker():
    with Unpacker() as made:
        yield made


def sample(**options):
    return Image(LOWER, UPPER, env=["A=b=c", "UNSET", "É=\n"], workdir="srv//app/", **options)


def assert_is_sample(unpacker, result):
    assert result["layers"] == [sha256(LOWER), sha256(UPPER)]
    assert (result["env"], result["workdir"]) == (["A=b=c", "É=\n"], "/srv/app")
    assert (unpacker.draft / sha256(LOWER) / "etc/lower").read_bytes() == NOISE
    assert (unpacker.draft / sha256(UPPER) / "etc/upper").read_text() == "upper"


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_compression_of_layers_and_archives(unpacker, compression):
    image = sample(compression=compression)
    result = unpacker.unpack(compress(image.archive(), compression))
    assert_is_sample(unpacker, result)
    assert result["digest"] == image.top["digest"]
    assert result["bytes"] == 20_480 + 3 * 4096
    assert "Unpacking layer 2 of 2" in unpacker.progress

    halves = compress(LOWER[:1000], compression) + compress(LOWER[1000:], compression)
    result = unpacker.unpack(halves)
    assert (result["layers"], result["env"], result["workdir"]) == ([sha256(LOWER)], [], "")


@pytest.mark.parametrize("form", ["saved_by_old_docker", "saved_by_new_docker"])
def test_docker_save(unpacker, form):
    image = sample()
    result = unpacker.unpack(getattr(image, form)())
    assert_is_sample(unpacker, result)
    assert result["digest"] == image.manifest["config"]["digest"]

    repeated = Image(UPPER, LOWER, UPPER)
    assert unpacker.unpack(getattr(repeated, form)())["layers"] == [sha256(LOWER), sha256(UPPER)]


@pytest.mark.parametrize(
    "target",
    [["docker-archive"], ["oci-archive"], ["--dest-compress-format=zstd", "oci-archive"]],
    ids=" ".join,
)
def test_what_skopeo_writes(unpacker, tmp_path, target):
    layout = sample(compression="cat").write_layout(tmp_path / "layout")
    skopeo("copy", *target[:-1], f"oci:{layout}", f"{target[-1]}:{tmp_path}/image:test:latest")
    assert_is_sample(unpacker, unpacker.unpack((tmp_path / "image").read_bytes()))


def test_the_kind_of_archive_is_told_by_its_content(unpacker):
    in_a_folder = {f"layout/{name}": content for name, content in sample().layout().items()}
    assert_is_sample(unpacker, unpacker.unpack(tar_of(in_a_folder)))
    root = unpacker.layer(tar_of({"manifest.json": "{}", "index.json": "[]", "bin/sh": ""}))
    assert (root / "manifest.json").exists()


def test_layers_without_entries(unpacker):
    image = Image(LOWER, b"", bytes(1024))
    assert unpacker.unpack(image.archive())["layers"] == image.layer_digests


def test_known_layers_are_not_even_read(unpacker):
    image = sample()
    del image.blobs[image.manifest["layers"][0]["digest"]]
    result = unpacker.unpack(image.archive(), known=[sha256(LOWER)])
    assert result["layers"] == image.layer_digests
    assert os.listdir(unpacker.draft) == [sha256(UPPER)]
    assert "the archive lacks blobs/sha256/" in unpacker.refusal(image.archive())


def test_an_index_gives_this_machines_image(unpacker):
    others = ["unknown/unknown", "linux/s390x", f"windows/{ARCHITECTURE}", f"{HERE}/v9"]
    assert_is_sample(unpacker, unpacker.unpack(sample().behind_index(*others, HERE).archive()))
    refusal = unpacker.refusal(sample().behind_index(*others[:2], "linux/arm/v7").archive())
    assert f"needs {HERE}, but the image is for linux/s390x, linux/arm/v7" in refusal
    assert "is for linux/riscv64" in unpacker.refusal(sample(architecture="riscv64").archive())


def descriptors(image):
    return {
        "the manifest": image.top,
        "configuration": image.manifest["config"],
        "layer 2 of 2": image.manifest["layers"][1],
    }


@pytest.mark.parametrize("part", descriptors(sample()))
@pytest.mark.parametrize("damage", ["changed", "shorter", "longer"])
def test_every_digest_and_size_is_verified(unpacker, part, damage):
    image = sample()
    digest = descriptors(image)[part]["digest"]
    blob = image.blobs[digest]
    damaged = {"changed": flip(blob, 9), "shorter": blob[:-1], "longer": blob + b" "}
    image.blobs[digest] = damaged[damage]
    refusal = unpacker.refusal(image.archive())
    assert part in refusal and "corrupt" in refusal
    with FakeRegistry(image) as registry:
        for reference in registry.reference, f"{registry.reference}@{image.top['digest']}":
            assert part in unpacker.refusal(reference)


def test_a_layer_cannot_take_anothers_name(unpacker):
    impostor = Image(UPPER, rootfs=Image(LOWER).config["rootfs"])
    for archive in impostor.archive(), impostor.saved_by_old_docker():
        assert f"sha256:{sha256(UPPER)}, not sha256:{sha256(LOWER)}" in unpacker.refusal(archive)
        assert os.listdir(unpacker.draft) == []


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_damaged_tarball_is_refused(unpacker, compression):
    whole = compress(LOWER, compression)
    cuts = [100, 512, 10_000, 512 + 20_480] if compression == "cat" else [10, 10_000, -1]
    for cut in cuts:
        assert "truncated" in unpacker.refusal(whole[:cut])
    # A plain tar has checksums only for its headers.
    assert "corrupt" in unpacker.refusal(flip(whole, 5 if compression == "cat" else 10_000))
    assert os.listdir(unpacker.draft) == []


def layout_with(name, content):
    return tar_of({**sample().layout(), name: content})


def with_manifest(**fields):
    image = sample()
    image.manifest.update(fields)
    return image.seal().archive()


def nested(depth):
    image = sample()
    for _ in range(depth):
        image.behind_index(HERE)
    return image.archive()


def saved(*entries, **fields):
    return tar(
        file("manifest.json", encode([{"Config": "c", "Layers": ["l"], **fields}])), *entries
    )


TWO = [sample().top, Image(LOWER).top]
CLIMBING = [{"digest": "sha256:../../../etc/passwd", "size": 1}]
MALFORMED = {
    "empty": (lambda: b"", "it is empty"),
    "no entries": (lambda: tar(), "it is empty"),
    "text": (lambda: b"FROM debian\n" * 100, "not a tar archive"),
    "index": (lambda: layout_with("index.json", "{"), "index.json: it is not JSON"),
    "huge index": (lambda: layout_with("index.json", " " * 5 * MIB), "limit of 4 MiB"),
    "index of nothing": (lambda: layout_with("index.json", "[]"), "lists no image"),
    "two images": (lambda: layout_with("index.json", encode({"manifests": TWO})), "several"),
    "nested indexes": (lambda: nested(5), "nested more than 4"),
    "digest as a path": (lambda: with_manifest(layers=CLIMBING), "not a SHA-256"),
    "no size": (lambda: with_manifest(config={"digest": TWO[0]["digest"]}), "no valid size"),
    "no layers": (lambda: with_manifest(layers=7), "no layers"),
    "schema 1": (lambda: with_manifest(schemaVersion=1), "schema 1"),
    "uneven lists": (lambda: sample(rootfs={"diff_ids": []}).archive(), "lists 0 layers"),
    "an artifact": (lambda: sample(rootfs=None).archive(), "not a container image"),
    "128 layers": (lambda: Image(*[UPPER] * 128).archive(), "limit of 127 layers"),
    "NUL in ENV": (lambda: Image(UPPER, env=["A=\0"]).archive(), "not text"),
    "huge ENV": (lambda: Image(UPPER, env=["A=" + "a" * 70_000]).archive(), "limit of 64 KiB"),
    "WORKDIR": (lambda: Image(UPPER, workdir="/../up").archive(), "WORKDIR: it climbs"),
    "saved path": (lambda: saved(Config="../../etc/passwd"), "lacks ../../etc/passwd"),
    "saved link": (lambda: saved(symlink("c", "/etc/passwd")), "lacks c"),
    "saved loop": (lambda: saved(symlink("c", "c")), "not a plain file"),
    "saved two": (lambda: tar_of({"manifest.json": '[{"Config":"a"},{"Config":"b"}]'}), "several"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_image_is_explained(unpacker, case):
    make, reason = MALFORMED[case]
    assert reason in unpacker.refusal(make())


def test_documents_of_any_shape_never_crash_it(unpacker):
    draw = random.Random(5)

    def scramble(value):
        if draw.random() < 0.08:
            return draw.choice([None, 1e300, -1, "", "x", [], [[]], {}, True])
        if isinstance(value, dict):
            return {name: scramble(member) for name, member in value.items()}
        return [scramble(element) for element in value] if isinstance(value, list) else value

    codes = set()
    for _ in range(60):
        image = sample()
        image.manifest["config"] = image.add(encode(scramble(image.config)), "config")
        image.top = scramble(image.add(encode(scramble(image.manifest)), "manifest"))
        index = encode({"manifests": [image.top]})
        image.top = {}
        codes.add(unpacker.attempt(tar_of({**image.layout(), "index.json": index}))[0].returncode)
    assert codes == {0, 1}


@pytest.mark.parametrize("format", ["oci", "v2s2"])
def test_a_real_registry(unpacker, tmp_path, format):
    layout = sample().write_layout(tmp_path / "layout")
    with DockerRegistry(tmp_path / "registry") as registry:
        reference = registry.push(f"oci:{layout}", "team/app:v1", "--format", format)
        result = unpacker.unpack(reference)
        assert_is_sample(unpacker, result)
        assert "Downloading layer 1 of 2" in unpacker.progress
        pinned = f"http://{registry.address}/team/app:ignored@{result['digest']}"
        assert unpacker.unpack(pinned.replace("127.0.0.1", "localhost")) == result
        assert "check the name and tag" in unpacker.refusal(f"{registry.address}/team/app:v2")


def test_a_real_registry_with_tls_and_a_login(unpacker, tmp_path):
    layout = sample().behind_index(HERE).write_layout(tmp_path / "layout")
    stranger, _ = make_certificate(tmp_path)
    with DockerRegistry(tmp_path / "registry", login=True, https=True) as registry:
        reference = registry.push(f"oci:{layout}", "app", "--all")
        trusting = {"ca_file": registry.ca_file, "login_advice": "log in"}
        assert_is_sample(unpacker, unpacker.unpack(reference, login=LOGIN_BASE64, **trusting))
        for login in None, "d3Jvbmc6d3Jvbmc=":
            refusal = unpacker.refusal(reference, login=login, **trusting)
            assert "HTTP 401: authentication required" in refusal and "or log in" in refusal
        assert "network.ca_file" in unpacker.refusal(reference, ca_file=stranger)


@pytest.mark.parametrize("login", [None, LOGIN_BASE64])
def test_tokens_are_fetched_and_renewed(unpacker, login):
    with FakeRegistry(sample(), token_uses=2, login=bool(login)) as registry:
        assert_is_sample(unpacker, unpacker.unpack(registry.reference, login=login))
        assert len(registry.tokens) == 2
        assert {path for path, sent in registry.requests if "Basic" in str(sent)} <= {"/token"}

        registry.login = True
        assert "refused access" in unpacker.refusal(registry.reference)
        registry.script["token"] = [(200, {}, encode({"token": "a\r\nInjected: b"}))]
        assert "token is missing or malformed" in unpacker.refusal(registry.reference)


def test_known_layers_are_not_downloaded(unpacker):
    image = sample()
    with FakeRegistry(image) as registry:
        unpacker.unpack(registry.reference, known=[sha256(LOWER)])
        assert [registry.asked_for(layer["digest"]) for layer in image.manifest["layers"]] == [0, 1]


def test_a_redirect_carries_credentials_only_to_the_same_origin(unpacker):
    image = sample()
    first, second = (layer["digest"] for layer in image.manifest["layers"])
    with FakeRegistry(image, token_uses=9, login=True) as registry, FakeRegistry(image) as store:
        elsewhere = (307, {"Location": f"{store.url}/{first}"}, b"moved")
        registry.script = {first: [elsewhere], second: [(302, {"Location": f"/b/{second}"}, b"")]}
        assert_is_sample(unpacker, unpacker.unpack(registry.reference, login=LOGIN_BASE64))
        assert (f"/b/{second}", "Bearer token-0") in registry.requests

        registry.script, store.script = {first: [elsewhere]}, {first: [store.challenge()]}
        assert "HTTP 401" in unpacker.refusal(registry.reference, login=LOGIN_BASE64)
        assert store.requests == [(f"/{first}", None)] * 2


def test_https_is_never_left_for_another_protocol(unpacker, tmp_path):
    certificate = make_certificate(tmp_path)
    order = {"ca_file": certificate[0], "login": LOGIN_BASE64}
    with FakeRegistry(sample(), certificate=certificate) as secure, FakeRegistry(sample()) as plain:
        for reply in (
            (307, {"Location": f"{plain.url}/latest"}, b""),
            (307, {"Location": f"ftp://{plain.address}/latest"}, b""),
            plain.challenge(),
        ):
            secure.script["latest"] = [reply]
            assert "not HTTPS" in unpacker.refusal(secure.reference, **order)
        assert plain.requests == []
        secure.script["latest"] = [(307, {"Location": f"file://{unpacker.canary}"}, b"")]
        assert "malformed URL" in unpacker.refusal(secure.reference, **order)


def test_passing_faults_are_retried_a_few_times(unpacker):
    image = sample()
    layer = image.manifest["layers"][0]
    with FakeRegistry(image) as registry:
        cut_short = (200, {"Content-Length": layer["size"]}, b"a start")
        registry.script = {"latest": [(429, {}, bytes(MIB))], layer["digest"]: [cut_short]}
        assert_is_sample(unpacker, unpacker.unpack(registry.reference))
        assert unpacker.progress.count("Retrying") == 2

        registry.script = {"latest": [(503, {}, b"")] * 5}
        assert "HTTP 503" in unpacker.refusal(registry.reference)
        assert len(registry.script["latest"]) == 1


def test_a_registry_cannot_go_on_for_ever(unpacker):
    image = sample()
    with FakeRegistry(image) as registry:
        for replies, reason in [
            ([(307, {"Location": "latest"}, b"")] * 20, "redirected more than 10"),
            ([(200, {}, bytes(5 * MIB))], "larger than"),
            ([(429, {"Retry-After": 3600}, b"")], "HTTP 429"),
            ([(401, {"WWW-Authenticate": "Basic"}, b"")] * 2, "HTTP 401"),
        ]:
            registry.script["latest"] = replies
            assert reason in unpacker.refusal(registry.reference, login=LOGIN_BASE64)
        assert "HTTP 404: unknown??[2J" in unpacker.refusal(f"{registry.reference}:absent")
        image.manifest["layers"][0]["size"] = 1 << 40
        image.seal()
        assert "install.disk_mb" in unpacker.refusal(registry.reference)

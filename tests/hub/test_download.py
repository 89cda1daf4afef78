"""Downloads from a mock hub, and the cache as huggingface_hub sees it."""

import fcntl
import json
import os
import random
import shutil
import ssl
import subprocess
import time
from functools import partial
from pathlib import Path

import huggingface_hub
import pytest

from support.mock_hub import MockHub, send

NAME = "owner/model"
GGUF = f"{NAME}:Q4_0"
WEIGHTS = random.Random(1).randbytes(1_500_000)
NEEDED = {
    "config.json": b"{}",
    "tokenizer.json": b'{"model": 1}',
    "chat_template.jinja": b"",
    "model-00001-of-00002.safetensors": WEIGHTS[:70_000],
    "model-00002-of-00002.safetensors": WEIGHTS[70_000:90_000],
}
FILES = NEEDED | {"README.md": b"#", "a b#/é-Q4_0.gguf": WEIGHTS, "m-Q8_0.gguf": WEIGHTS[:9]}


class Client:
    """hub_tool, with an empty home and no variables but those given."""

    def __init__(self, program, home, hub):
        self.program = program
        self.home = home
        self.variables = {"HOME": str(home), "HF_ENDPOINT": hub.url, "QUICK_RETRIES": "1"}
        self.cache = home / ".cache/huggingface/hub"
        self.log = ""

    def start(self, model, job="resolve", **variables):
        return subprocess.Popen(
            [self.program, job, model],
            env=self.variables | {name: str(value) for name, value in variables.items()},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status):
        output, self.log = process.communicate(timeout=300)
        assert process.returncode == status, self.log
        return output

    def path(self, *arguments, **variables):
        return Path(self.finish(self.start(*arguments, **variables), 0))

    def error(self, *arguments, **variables):
        self.finish(self.start(*arguments, **variables), 1)
        return self.log.splitlines()[-1]

    def progress(self):
        lines = (line.split() for line in self.log.splitlines() if line.startswith("progress"))
        return [(int(done), int(total)) for _, done, total in lines]


@pytest.fixture
def hub():
    hub = MockHub(NAME, dict(FILES))
    yield hub
    hub.stop()


@pytest.fixture
def client(built, tmp_path, hub):
    return Client(built("hub_tool"), tmp_path, hub)


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def cut_after(count):
    return partial(send, limit=count)


def status(code, headers=None):
    return lambda request, _: request.reply(code, b"sorry", headers)


def their_download(client, hub, **options):
    return Path(
        huggingface_hub.snapshot_download(
            NAME, cache_dir=client.cache, endpoint=hub.url, token=False, **options
        )
    )


def test_fetches_only_what_is_needed_and_only_once(client, hub):
    folder = client.path(NAME)
    assert folder == client.cache / "models--owner--model/snapshots" / hub.commit
    assert contents_of(folder) == NEEDED
    total = sum(map(len, NEEDED.values()))
    assert client.progress() == sorted(client.progress())
    assert client.progress()[-1] == (total, total)
    assert client.path(GGUF).read_bytes() == WEIGHTS
    hub.requests.clear()
    assert client.path(NAME) == folder
    assert (hub.requests, client.log) == ([], "")


def test_huggingface_hub_uses_our_files(client, hub):
    folder = client.path(NAME)
    assert their_download(client, hub, allow_patterns=[*NEEDED], local_files_only=True) == folder
    report = huggingface_hub.scan_cache_dir(client.cache)
    assert (report.warnings, report.size_on_disk) == ([], sum(map(len, NEEDED.values())))
    hub.requests.clear()
    assert their_download(client, hub, allow_patterns=[*NEEDED, "README.md"]) == folder
    assert hub.storage_ranges() == []


def test_we_use_huggingface_hubs_files(client, hub):
    folder = their_download(client, hub, allow_patterns=["*.json", "*.safetensors"])
    hub.requests.clear()
    assert contents_of(client.path(NAME)) == NEEDED  # the template was missing
    assert hub.storage_ranges() == []
    shutil.rmtree(folder.parent.parent / "trees")  # as older versions leave the cache
    hub.stop()
    assert client.path(NAME) == folder
    assert "Using the copy in the cache" in client.log


def test_offline(client, hub):
    assert "HF_HUB_OFFLINE" in client.error(GGUF, HF_HUB_OFFLINE=1)
    assert hub.requests == []
    path = client.path(GGUF, HF_HUB_OFFLINE=0)
    hub.files["README.md"] = b"a later commit"
    client.path(f"{NAME}:Q8_0")
    hub.requests.clear()
    assert client.path(GGUF, "pull", HF_HUB_OFFLINE="True") == path
    assert "not in" in client.error(f"{NAME}:Q6_K", HF_HUB_OFFLINE=1)
    assert hub.requests == []


def test_half_a_model_is_not_used(client, hub):
    (client.path(NAME) / "model-00002-of-00002.safetensors").resolve().unlink()
    hub.stop()
    assert f"cannot download {NAME}" in client.error(NAME)


def test_pull_follows_the_hub_and_repairs_the_cache(client, hub):
    old = client.path(NAME)
    hub.files["config.json"] = b"{ }"
    assert client.path(NAME) == old
    hub.requests.clear()
    new = client.path(NAME, "pull")
    assert (new / "config.json").read_bytes() == b"{ }"
    assert hub.storage_ranges() == []
    assert client.path(NAME) == new
    for job, damage in {"pull": WEIGHTS[::-1], "resolve": WEIGHTS[:-1]}.items():
        client.path(GGUF).write_bytes(damage)
        assert client.path(GGUF, job).read_bytes() == WEIGHTS


def test_resumes_for_as_long_as_bytes_arrive(client, hub):
    hub.faults = [status(503), status(429, {"Retry-After": 1}), *[cut_after(1000)] * 10]
    assert client.path(GGUF).read_bytes() == WEIGHTS
    assert "status 429; trying again in 1.0 s" in client.log
    assert hub.storage_ranges() == [None] * 3 + [f"bytes={n}000-" for n in range(1, 11)]


def test_a_later_run_resumes(client, hub):
    hub.faults = [cut_after(5000), *[status(500)] * 6]
    assert "status 500" in client.error(GGUF)
    assert client.error(GGUF, "cancel") == "cancelled"
    [(kept, _)] = client.progress()
    assert client.path(GGUF).read_bytes() == WEIGHTS
    assert hub.storage_ranges()[-2:] == ["bytes=5000-", f"bytes={kept}-"]


@pytest.mark.parametrize(
    "fault",
    [
        lambda request, contents: request.reply(200, contents),
        lambda request, contents: request.reply(206, contents[7:], {"Content-Range": "bytes 7-"}),
        lambda request, contents: send(request, contents[::-1]),
        lambda request, contents: time.sleep(5),
        status(416),
        status(403),
        status(401),
    ],
    ids=["range ignored", "wrong range", "wrong bytes", "stall", "range refused", "403", "401"],
)
def test_recovers_from_a_bad_resumption(client, hub, fault):
    hub.faults = [cut_after(5000), fault]
    assert client.path(GGUF, HF_HUB_DOWNLOAD_TIMEOUT=1).read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda request, contents: send(request, contents[::-1]), "failed its checksum"),
        (lambda request, contents: send(request, contents + b"x"), "longer than"),
        (lambda request, contents: request.reply(200, contents[:9]), "ended after 9 of"),
        (status(403), "status 403"),
    ],
    ids=["wrong bytes", "long", "short", "refused"],
)
def test_a_bad_file_never_enters_the_cache(client, hub, fault, cause):
    hub.faults = [fault] * 20
    assert cause in client.error(GGUF)
    assert {path.suffix for path in client.cache.glob("*/blobs/*")} == {".incomplete"}


def test_small_files_are_checked_too(client, hub):
    hub.edit_entry = lambda entry: entry | {"oid": "0" * 40}
    assert "config.json of owner/model failed its checksum" in client.error(NAME)


def test_the_token_goes_to_the_hub_alone(client, hub):
    hub.token = "hf_dummy"
    assert f"gated: accept its terms at {hub.url}/{NAME}" in client.error(NAME)
    hub.requests.clear()
    client.path(NAME, HF_TOKEN="hf_dummy\r\n")
    (client.cache.parent / "token").write_text("hf_dummy\n")
    client.path(GGUF)
    sent = {(server, headers["Authorization"]) for server, _, headers in hub.requests}
    assert sent == {("hub", "Bearer hf_dummy"), ("storage", None)}


def tokens_sent(hub):
    return [headers["Authorization"] for server, _, headers in hub.requests if server == "hub"]


def test_an_expired_token_does_not_keep_a_public_model_away(client, hub):
    hub.expired_token = "hf_old"
    assert contents_of(client.path(NAME, HF_TOKEN="hf_old")) == NEEDED
    assert client.log.count("did not accept your token") == 1
    assert tokens_sent(hub)[0] == "Bearer hf_old"
    assert set(tokens_sent(hub)[1:]) == {None}
    hub.token = "hf_new"
    assert "may have expired" in client.error(GGUF, HF_TOKEN="hf_old")
    assert "may have expired" in client.error("owner/private", HF_TOKEN="hf_old")


def test_a_refusal_by_the_storage_keeps_the_token_and_what_has_arrived(client, hub):
    hub.token = "hf_dummy"
    hub.faults = [cut_after(5000), status(403), status(401)]
    assert client.path(GGUF, HF_TOKEN="hf_dummy").read_bytes() == WEIGHTS
    assert hub.storage_ranges() == [None] + ["bytes=5000-"] * 3


def test_the_token_can_be_withheld(client, hub):
    client.cache.parent.mkdir(parents=True)
    (client.cache.parent / "token").write_text("hf_dummy")
    client.path(NAME, HF_HUB_DISABLE_IMPLICIT_TOKEN=1)
    hub.token = "hf_dummy"
    error = client.error(GGUF, HF_HUB_DISABLE_IMPLICIT_TOKEN="true", HF_TOKEN="hf_dummy")
    assert "HF_HUB_DISABLE_IMPLICIT_TOKEN" in error
    assert set(tokens_sent(hub)) == {None}
    client.path(GGUF, HF_HUB_DISABLE_IMPLICIT_TOKEN=0)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"api";r=0;t=25'}, 26),
        ({"ratelimit": '"pages";r=7;t=2, "api"; r=0; t=299', "Retry-After": 3}, 300),
        ({"RateLimit": '"api";r=40;t=25', "Retry-After": 7}, 7),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, 3600),
        ({"RateLimit": '"api";r=0;t=' + "9" * 30}, 3600),
    ],
)
def test_a_rate_limit_is_waited_out(client, hub, headers, seconds):
    hub.hub_faults = [status(429, headers)]
    with client.start(GGUF) as process:
        notice = process.stderr.readline()
        process.kill()
    assert f"status 429; trying again in {seconds}.0 s" in notice


def test_the_timeouts_of_huggingface_hub(client, hub):
    client.path(NAME, HF_HUB_ETAG_TIMEOUT=1_500_000_000, HF_HUB_DOWNLOAD_TIMEOUT=300)
    hub.hub_faults = [lambda request, _: request.rfile.read()]  # until the client leaves
    client.path(GGUF, HF_HUB_ETAG_TIMEOUT=1, HF_HUB_DOWNLOAD_TIMEOUT=1_500_000_000)
    assert "trying again" in client.log


def test_the_other_variables_of_huggingface_hub(client, hub):
    assert "forbids" in client.error(NAME, TRANSFORMERS_OFFLINE=1)
    folder = client.path(
        NAME,
        DISK="my disk",
        HF_HOME="$HOME/${DISK}/$UNSET",
        HF_HUB_DISABLE_SYMLINKS=1,
        HF_HUB_DISABLE_PROGRESS_BARS=1,
        HF_HUB_USER_AGENT_ORIGIN="lab",
    )
    assert folder.is_relative_to(client.home / "my disk/$UNSET/hub")
    assert contents_of(folder) == NEEDED
    assert not any(path.is_symlink() for path in folder.iterdir())
    assert client.progress() == []
    assert {headers["User-Agent"] for *_, headers in hub.requests} == {"tokspur; origin/lab"}


def test_a_file_in_a_subfolder_that_the_index_names_is_not_needed(client, hub):
    shards = [name for name in NEEDED if name.endswith(".safetensors")]
    vision = "optiq/optiq_vision.safetensors"
    index = json.dumps({"weight_map": dict(zip("abc", [*shards, vision], strict=True))}).encode()
    hub.files |= {"model.safetensors.index.json": index, vision: WEIGHTS[:99]}
    folder = client.path(NAME)
    assert contents_of(folder) == NEEDED | {"model.safetensors.index.json": index}
    hub.requests.clear()
    assert (client.path(NAME), hub.requests) == (folder, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"path": "../../../../../m-Q4_0.gguf"}, "damaged list"),
        ({"path": "/m-Q4_0.gguf"}, "damaged list"),
        ({"lfs": {"oid": "../../../../m"}}, "damaged list"),
        ({"size": -1}, "damaged list"),
        ({"lfs": {"oid": "*" * 64}}, "is gated"),
        ({"size": 1 << 44}, "the download needs"),
    ],
)
def test_listings_that_cannot_be_followed(client, hub, change, cause):
    hub.edit_entry = lambda entry: entry | change if "Q4_0" in entry["path"] else entry
    assert cause in client.error(GGUF)
    assert [path for path in client.home.rglob("*") if not path.is_dir()] == []


def test_names(client, hub):
    assert "neither a path here nor a model" in client.error("owner/typo")
    assert "one of Q4_0 (1.4 MiB), Q8_0 (9 B)" in client.error(f"{NAME}:Q5_K_M")
    hub.requests.clear()
    assert client.error("models/a.gguf").startswith("models/a.gguf: No such file")
    (client.home / NAME).mkdir(parents=True)
    assert client.path(NAME) == Path(NAME)
    assert client.path(f"~/{NAME}") == client.home / NAME
    assert hub.requests == []


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HOME", "hub"), ("HF_HUB_CACHE", ""), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_the_cache_can_be_moved(client, hub, variable, below):
    path = client.path(GGUF, **{variable: "~/my disk"}, HF_ENDPOINT=hub.url + "/")
    assert path.is_relative_to(client.home / "my disk" / below / "models--owner--model")
    assert path.read_bytes() == WEIGHTS
    assert "Not a directory" in client.error(GGUF, **{variable: path})


def test_waits_for_another_download_of_the_same_file(client, hub):
    digest = hub.entry("a b#/é-Q4_0.gguf")["lfs"]["oid"]
    lock = client.cache / ".locks/models--owner--model" / f"{digest}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        processes = [client.start(GGUF) for _ in range(3)]
        assert all("Waiting for another" in process.stderr.readline() for process in processes)
    assert all(Path(client.finish(process, 0)).read_bytes() == WEIGHTS for process in processes)
    assert hub.storage_ranges() == [None]


def test_goes_through_a_proxy(client, hub):
    # The hub stands in for the proxy, on the way to a port of ours that is closed.
    closed = MockHub(NAME, {})
    closed.stop()
    endpoint = f"http://localhost:{closed.url.rpartition(':')[2]}"
    path = client.path(GGUF, HF_ENDPOINT=endpoint, http_proxy=hub.url, no_proxy="127.0.0.1")
    assert path.read_bytes() == WEIGHTS


def test_certificates_are_checked(client, installed):
    key, certificate = client.home / "key.pem", client.home / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    command = [installed("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = MockHub(NAME, FILES, tls)
    client.variables["HF_ENDPOINT"] = secure.url
    try:
        assert "set CURL_CA_BUNDLE" in client.error(GGUF)
        assert client.path(GGUF, SSL_CERT_FILE=certificate).read_bytes() == WEIGHTS
    finally:
        secure.stop()


def test_the_real_hub(client, real_model, real_model_name):
    client.variables = os.environ | {"HF_HUB_CACHE": str(client.cache)}
    try:
        huggingface_hub.model_info(real_model_name)
    except Exception as error:  # the library's errors have no common base
        pytest.skip(f"the hub cannot be reached: {error}")
    ours = client.path(real_model_name)
    assert {path.name for path in ours.iterdir()} >= {"config.json", "model.safetensors"}
    for path in ours.iterdir():
        assert path.read_bytes() == (real_model / path.name).read_bytes()

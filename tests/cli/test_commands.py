"""run, pull and bench, as a user types them."""

import contextlib
import dataclasses
import http.client
import json
import os
import pty
import re
import socket
import subprocess
from pathlib import Path

import pytest

from support.mock_hub import MockHub
from support.serving import HYBRID, PATIENCE, TEMPLATE, Server, serve, user, write_small_model

PLAIN = "{% for message in messages %}{{ message.content }}\n{% endfor %}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small", template=PLAIN)


@pytest.fixture
def hub(model):
    hub = MockHub("owner/small", {path.name: path.read_bytes() for path in model.iterdir()})
    yield hub
    hub.stop()


@pytest.fixture
def tokspur(built, tmp_path):
    """Runs the executable with a cache of its own, and offline unless given an endpoint."""

    def run(*arguments, endpoint=None, **streams):
        hub = {"HF_ENDPOINT": endpoint} if endpoint else {"HF_HUB_OFFLINE": "1"}
        result = subprocess.run(
            [built("tokspur"), *arguments],
            env={"HF_HOME": str(tmp_path), **hub},
            capture_output=True,
            timeout=PATIENCE,
            **(streams or {"input": b""}),
        )
        return result.returncode, result.stdout.decode(), result.stderr.decode()

    return run


def on_cpu(model):
    return "--model", model, "--device", "cpu", "--threads", "1"


def test_run_prints_the_servers_answer_and_nothing_else(tokspur, built, model):
    with serve(built("tokspur"), model) as server:
        reply = server.chat([user("sum it\n\n1 2")], seed=4, temperature=1.5, max_tokens=9)
    expected = reply["choices"][0]["message"]["content"].removesuffix("\n") + "\n"
    run = "run", *on_cpu(model), "--seed", "4", "--temperature", "1.5", "--max-tokens", "9"
    assert tokspur(*run, "sum it\n\n1 2")[:2] == (0, expected)
    assert tokspur(*run, input=b"sum it\n\n1 2")[:2] == (0, expected)
    assert tokspur(*run, "sum", "it", input=b"\xef\xbb\xbf1 2")[:2] == (0, expected)


def test_run_thinks_as_the_server_does(tokspur, built, tmp_path):
    template = "{{ reasoning_effort | default('a default of its own') }}" + TEMPLATE
    model = write_small_model(tmp_path / "thinker", template=template)
    run = "run", *on_cpu(model), "--seed", "4", "--max-tokens", "40", "hi"
    cases = [
        ([], {}),
        (["--effort", "minimal"], {"reasoning_effort": "minimal"}),
        (["--effort", "none"], {"reasoning_effort": "none"}),
    ]
    with serve(built("tokspur"), model) as server:
        usages = [server.chat([user("hi")], max_tokens=1, **fields)["usage"] for _, fields in cases]
        server.chat(
            [user("hi")], seed=4, max_tokens=40, thinking={"type": "enabled", "budget_tokens": 3}
        )
        cut = server.wait_for_log(r"thinking cut at \d tokens")
    sizes = [
        int(re.search(r"prompt (\d+) tokens", tokspur(*run, *flags)[2])[1]) for flags, _ in cases
    ]
    assert sizes == [usage["prompt_tokens"] for usage in usages] and len(set(sizes)) == 3
    assert cut[0] in tokspur(*run, "--thinking-budget", "3")[2]


def test_a_terminal_chat_keeps_its_history_and_survives_an_overflow(tokspur, model):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"HELLO\n" + b"X" * 300 + b"\nMORE\n/clear\nHELLO\n\x04")
    status, _, log = tokspur(
        "run", *on_cpu(model), "--max-tokens", "3", "--context", "200", stdin=terminal
    )
    os.close(keyboard)
    os.close(terminal)
    first, second, cleared = map(int, re.findall(r"prompt (\d+) tokens", log))
    assert status == 0
    assert first == cleared < second
    assert "prompt is too long" in log


def test_bench_needs_no_tokenizer_and_its_figures_add_up(tokspur, tmp_path):
    model = write_small_model(tmp_path / "weights only")
    (model / "tokenizer.json").unlink()
    sizes = (
        "--prefill",
        "40",
        "--decode",
        "3",
        "--verify",
        "0,5",
        "--depth",
        "0,70",
        "--repeats",
        "3",
    )
    status, output, _ = tokspur("bench", *on_cpu(model), *sizes, "--json")
    report = json.loads(output)
    assert status == 0
    assert [(trial["kind"], trial["tokens"], trial["depth"]) for trial in report["trials"]] == [
        (*size, depth)
        for depth in (0, 70)
        for size in [("prefill", 40), ("decode", 3), ("verify", 5)]
    ]
    for trial in report["trials"]:
        assert trial["tokens_per_second"] == trial["tokens"] / sorted(trial["seconds"])[1]
        assert trial["bandwidth_share"] == trial["bytes_per_second"] / report["bandwidth_limit"]
    assert 0 < report["weight_bytes"] < report["peak_resident_bytes"]
    assert re.search(r"\ndecode +3 +70 ", tokspur("bench", *on_cpu(model), *sizes)[1])
    quick = "--quick-depth --prefill 0 --verify 0 --decode 3 --depth 9,70,300 --repeats 1"
    table = tokspur("bench", *on_cpu(model), *quick.split())[1]
    assert re.findall(r"\ndecode +3 +(\d+) ", table) == ["9", "70", "300"]


def test_bench_times_the_drafts_of_an_mtp_head(tokspur, tmp_path):
    model = write_small_model(tmp_path / "with a head", dataclasses.replace(HYBRID, mtp=True))
    sizes = [*on_cpu(model), "--prefill", "0", "--verify", "0", "--decode", "2", "--repeats", "1"]
    decode, drafts = json.loads(tokspur("bench", *sizes, "--propose", "7", "--json")[1])["trials"]
    assert (drafts["kind"], drafts["tokens"]) == ("propose", 7)
    assert drafts["decode_steps"] == drafts["seconds"][0] / (decode["seconds"][0] / 2)
    assert "drafts fewer than 8" in tokspur("bench", *sizes, "--propose", "8")[2]


def test_pull_fills_the_cache_for_use_offline(tokspur, hub):
    status, path, _ = tokspur("pull", hub.name, endpoint=hub.url)
    assert status == 0
    assert (Path(path.strip()) / "config.json").read_bytes() == hub.files["config.json"]
    assert tokspur("run", *on_cpu(hub.name), "--max-tokens", "1", "hi")[0] == 0


def test_clients_are_told_to_return_while_the_model_downloads(built, hub, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    seen = []

    def ask_meanwhile(request, contents):
        # A body is not waited for, since nothing could grant its memory.
        for method, path, length in [("GET", "/health", 0), ("POST", "/tokenize", 1 << 20)]:
            with contextlib.closing(
                http.client.HTTPConnection("127.0.0.1", port, 20)
            ) as connection:
                connection.request(method, path, headers={"Content-Length": length})
                response = connection.getresponse()
                seen.append((response.status, json.load(response)["error"]["code"]))
        request.reply(200, contents)

    hub.faults.append(ask_meanwhile)
    environment = "env", "-i", f"HF_HOME={tmp_path}", f"HF_ENDPOINT={hub.url}"
    with Server(
        *environment, built("tokspur"), "serve", *on_cpu(hub.name), f"--port={port}"
    ) as server:
        assert server.ask("/v1/models")[1]["data"][0]["id"] == hub.name
    assert seen == [(503, "model_loading")] * 2


def test_a_default_model_that_cannot_be_had_points_to_others(tokspur):
    status, _, log = tokspur("serve", "--port", "0", "--device", "cpu", "--max-memory", "1G")
    assert status == 1
    assert "Qwen3.5-0.8B" in log
    assert "give --model" in log


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run"], 1, "no prompt"),
        (["run", "hi", "--max-memory", "100K"], 1, "over the 100.0 KiB memory ceiling"),
        (["run", "hi", "--context", "9000"], 1, "8192 tokens that the model was trained for"),
        (["bench", "--depth", "8000"], 1, "pass the context"),
        (["bench", "--propose", "3"], 1, "no MTP head"),
        (["run", "--max-memory", "lots"], 2, "such as 96G"),
        (["run", "--quantize", "q3"], 2, "q3 not in {q8,q4}"),
        (["run", "--temperature", "nan"], 2, "nan is not a number"),
        (["run", "--temperature", "101"], 2, "101 not in range"),
        (["bench", "--verify", "65"], 2, "65 not in range"),
        (["serve", "--port", "70000"], 2, "70000 not in range"),
    ],
)
def test_a_mistake_is_named(tokspur, model, arguments, status, cause):
    result = tokspur(*arguments, *on_cpu(model))
    assert result[:2] == (status, "")
    assert cause in result[2]


def test_version_and_help(tokspur):
    assert re.fullmatch(r"tokspur \d+\.\d+\.\d+\n", tokspur("--version")[1])
    status, _, usage = tokspur()
    assert status == 2
    assert all(command in usage for command in ["serve", "run", "pull", "bench"])

"""Progress and totals: /status, /metrics and the terminal."""

import os
import pty
import re
import select
import subprocess
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.serving import LONG_HYBRID, PATIENCE, reused, serve, user, write_small_model

# Far more than any machine reads before a test has looked.
LONG_PROMPT = 200_000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small", LONG_HYBRID)


def metrics(server):
    with server.send("/metrics") as connection:
        response = connection.getresponse()
        assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
        families = list(text_string_to_metric_families(response.read().decode()))
    assert all(family.type in ("counter", "gauge") and family.documentation for family in families)
    return {
        (sample.name.removeprefix("tokspur_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def status_once(server, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition(status := server.ask("/status")[1]):
        assert time.monotonic() < deadline, status
        time.sleep(0.01)
    return status


def test_metrics_add_up_the_replies(built, model):
    with serve(built("tokspur"), model, "--max-memory", "1G") as server:
        assert metrics(server)["turns_total",] == 0
        messages = [user("Count with me. " * 30)]
        replies = [server.chat(messages, max_tokens=count, seed=1) for count in (3, 9)]
        found, status = metrics(server), server.ask("/status")[1]
    usages = [reply["usage"] for reply in replies]
    assert found["turns_total",] == 2 and found["turns_failed_total",] == 0
    assert found["tokens_total", "generated"] == sum(u["completion_tokens"] for u in usages)
    assert found["tokens_total", "reused"] == reused(replies[1]) > 0
    assert found["tokens_total", "read"] == 2 * usages[0]["prompt_tokens"] - reused(replies[1])
    assert found["memory_ceiling_bytes", "host"] == 2**30
    assert found["memory_used_bytes", "host", "weights"] > 0 == found["refusing_work",]
    # The two routes are written apart, from the same statistics.
    for phase in ("queued", "prompt", "reply"):
        assert found["turn_seconds_total", phase] == status["turns"][f"{phase}_seconds"]
    assert found["memory_used_bytes", "host", "weights"] == status["memory"]["weights_bytes"]
    assert found["cache_misses_total",] == status["cache"]["miss_count"]
    for figure in ("proposed", "accepted"):
        total = found[f"speculation_{figure}_tokens_total", "lookup"]
        assert total == status["speculation"]["lookup"][figure]


def test_status_follows_a_prefill_and_keeps_what_a_cancelled_one_read(built, model):
    def read_so_far(status):
        return (status["queue"]["running"] or {}).get("read_tokens", 0)

    with serve(built("tokspur"), model) as server:
        with server.send("/v1/completions", {"prompt": [7] * LONG_PROMPT}):
            first = read_so_far(status_once(server, read_so_far))
            later = read_so_far(status_once(server, lambda status: read_so_far(status) > first))
            assert metrics(server)["turns_running",] == 1
        turns = status_once(server, lambda status: status["turns"]["count"])["turns"]
    assert turns["cancelled"] == 1 and turns["recent"][0]["finish"] == "cancelled"
    assert later <= turns["read_tokens"] < LONG_PROMPT


def test_a_terminal_shows_the_progress_of_a_long_prompt(built, model):
    ours, theirs = pty.openpty()
    command = [built("tokspur"), "run", "--model", model, "--device", "cpu", "--cache-disk", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        try:
            process.stdin.write(b"7" * LONG_PROMPT)
            process.stdin.close()
            shown = b""
            while not re.search(rb"\r\x1b\[Kreading the prompt: \d+% of \d+ tokens", shown):
                assert select.select([ours], [], [], PATIENCE)[0], shown
                shown += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)

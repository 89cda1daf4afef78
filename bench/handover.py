"""Times how soon the next request starts after a client leaves, on a server that runs with
`--parallel 1`. Needs only the standard library.

    python3 -m bench.handover http://127.0.0.1:8000
"""

import argparse
import http.client
import json
import random
import statistics
import sys
import time
import urllib.parse
from typing import Any

PROMPT_TOKENS = 4000


def send(address: str, path: str, body: dict[str, Any] | None = None) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection(address, timeout=600)
    connection.request("POST" if body else "GET", path, json.dumps(body).encode() if body else None)
    return connection


def complete(address: str, length: int, **fields: object) -> http.client.HTTPConnection:
    """A fresh prompt, so that none of it is cached."""
    prompt = [random.randrange(65, 91) for _ in range(length)]
    return send(address, "/v1/completions", {"prompt": prompt, **fields})


def await_queue(address: str, waiting: int) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        connection = send(address, "/status")
        queue = json.load(connection.getresponse())["queue"]
        connection.close()
        if queue["parallel"] != 1:
            sys.exit("nothing waits on this server: start it with --parallel 1")
        if queue["running"] and len(queue["waiting"]) == waiting:
            return
        time.sleep(0.01)
    sys.exit("the turn ended before its client could leave: use a larger model or context")


def handover_seconds(address: str, phase: str, stream: bool) -> float:
    endless = {"max_tokens": -1, "logit_bias": {"65": 100}, "stream": stream}
    leavers = [complete(address, 1 if phase == "decoding" else PROMPT_TOKENS, **endless)]
    await_queue(address, 0)
    if phase == "queued":
        leavers.append(complete(address, PROMPT_TOKENS, **endless))
        await_queue(address, 1)
    follower = complete(address, 1, max_tokens=1)
    await_queue(address, len(leavers))
    time.sleep(random.uniform(0.2, 0.7))

    start = time.perf_counter()
    for leaver in leavers:
        leaver.close()
    own_work: float = json.load(follower.getresponse())["timings"]["prompt_ms"] / 1000
    seconds = time.perf_counter() - start - own_work
    follower.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    address = urllib.parse.urlsplit(arguments.url).netloc
    print("| The client leaves while | Streamed | Median | Longest |\n|---|---|---|---|")
    for phase in ("prefilling", "decoding", "queued"):
        for stream in (True, False):
            times = [handover_seconds(address, phase, stream) for _ in range(arguments.repeats)]
            figures = f"{statistics.median(times):.2f} s | {max(times):.2f} s"
            print(f"| {phase} | {'yes' if stream else 'no'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""One request, from a client that may be slow, leave, or send nonsense."""

import http.client
import json
import random
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from typing import Any

from bench.soak.cases import Case

Answer = dict[str, str]

# All that the model decides, in any protocol. Ids, times and the reused share may differ.
DECIDED = {"content", "reasoning_content", "text", "thinking", "delta", "logprob", "name"}
DECIDED |= {"arguments", "partial_json", "input", "finish_reason", "stop_reason", "predicted_n"}


class Manner(Enum):
    """The values are how often each is drawn."""

    PLAIN = 70
    SLOW = 11  # sends and reads a little at a time
    LEAVES_SENDING = 3
    LEAVES_WAITING = 6
    LEAVES_READING = 8
    MALFORMED = 2


class StatusError(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"{status}: {body.decode(errors='replace')}")
        self.status = status


def decided_parts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and key != "input":
        if key == "timings":
            yield "prompt_tokens", str(value["cache_n"] + value["prompt_n"])
        for name, member in value.items():
            yield from decided_parts(member, name)
    elif isinstance(value, list):
        for item in value:
            yield from decided_parts(item, key)
    elif key in DECIDED and value not in (None, ""):
        yield key, value if isinstance(value, str) else json.dumps(value)


def answer_in(body: bytes) -> Answer:
    """Joined by key, so that it does not depend on how a stream was cut into events."""
    events = [line[6:] for line in body.split(b"\n") if line.startswith(b"data: {")] or [body]
    answer: Answer = defaultdict(str)
    for event in map(json.loads, events):
        if event.get("type") in ("error", "response.failed"):
            raise StatusError(200, json.dumps(event).encode())
        if event.get("type") != "response.in_progress":  # which repeats while a turn waits
            for key, part in decided_parts(event):
                answer[key] += part
    return dict(answer)


def ask(
    port: int, case: Case, manner: Manner, rng: random.Random, patience: float
) -> Answer | None:
    """Nothing if the client left."""
    body = case.body[: rng.randrange(len(case.body))] if manner is Manner.MALFORMED else case.body
    headers = {"Host": "localhost", "Content-Length": str(len(body)), **case.headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    request = f"POST {case.path} HTTP/1.1\r\n{head}\r\n".encode() + body
    slow = manner is Manner.SLOW
    with socket.socket() as connection:
        connection.settimeout(patience)
        if slow:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        if rng.random() < 0.5:  # closing then resets the connection
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.connect(("127.0.0.1", port))
        if manner is Manner.LEAVES_SENDING:
            connection.sendall(request[: rng.randrange(len(request))])
            return None
        piece = 300 if slow else len(request)
        for at in range(0, len(request), piece):
            connection.sendall(request[at : at + piece])
            time.sleep(0.01 * slow)
        if manner is Manner.LEAVES_WAITING:
            time.sleep(rng.expovariate(5))
            return None
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            if manner is Manner.LEAVES_READING:
                response.read(rng.randint(1, 2500))
                return None
            return answer_in(read_body(response, slow, time.monotonic() + patience))


def read_body(response: http.client.HTTPResponse, slow: bool, deadline: float) -> bytes:
    body = b""
    while piece := response.read1(512 if slow else 65536):
        body += piece
        time.sleep(0.01 * slow)
        if time.monotonic() > deadline:  # a stream that is only being kept alive
            raise TimeoutError
    if response.length:
        raise http.client.IncompleteRead(body)
    if response.status != http.HTTPStatus.OK:
        raise StatusError(response.status, body)
    return body

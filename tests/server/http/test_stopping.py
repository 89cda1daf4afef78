"""A server that is told to stop tells each of its clients."""

import contextlib
import http.client
import json
import socket
import time

from support.protocols import MESSAGES, PATHS, RESPONSES, body_for, events_of
from support.serving import LONG_HYBRID, PATIENCE, serve, write_small_model

COMPLETIONS = "/v1/completions"
# Random bytes, so that the reply neither ends nor loops.
ENDLESS = {
    "prompt": "a",
    "max_tokens": -1,
    "temperature": 4,
    "top_k": 0,
    "logit_bias": {str(token): 100 for token in range(128)},
}


def test_every_unanswered_request_gets_an_error(built, tmp_path):
    model = write_small_model(tmp_path / "m", LONG_HYBRID)
    with (
        serve(built("tokspur"), model, "--parallel", "1") as server,
        contextlib.ExitStack() as stack,
    ):

        def send(path, body, stream):
            return stack.enter_context(server.send(path, body | {"stream": stream}))

        streams = {COMPLETIONS: send(COMPLETIONS, ENDLESS, True).getresponse()}
        streams |= {path: send(path, body_for(path, "hi"), True).getresponse() for path in PATHS}
        waiting = [send(path, body_for(path, "hi"), False) for path in PATHS]
        unfinished = stack.enter_context(server.connect())
        unfinished.sendall(
            b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
            b"Expect: 100-continue\r\n\r\n"
        )
        assert unfinished.recv(100, socket.MSG_PEEK).startswith(b"HTTP/1.1 100")
        deadline = time.monotonic() + PATIENCE
        while len(server.ask("/status")[1]["queue"]["waiting"]) < 2 * len(PATHS):
            assert time.monotonic() < deadline
        server.process.terminate()

        late = http.client.HTTPResponse(unfinished)
        late.begin()
        for response in [late, *(connection.getresponse() for connection in waiting)]:
            assert (response.status, json.load(response)["error"]["code"]) == (
                503,
                "server_stopping",
            )
        unfinished.close()
        for path, response in streams.items():
            # read() fails unless the body has its last chunk.
            lines = response.read().splitlines()
            if path in (MESSAGES, RESPONSES):
                *_, last = events_of(lines)
            else:
                last = json.loads(lines[-2].removeprefix(b"data: "))
            assert last["type"] == ("response.failed" if path == RESPONSES else "error")
            assert last.get("response", last)["error"]["message"] == "the server is stopping"
        assert server.process.wait(PATIENCE) == 0


def test_a_client_that_reads_nothing_does_not_hold_up_the_stop(built, tmp_path):
    body = json.dumps({"content": "1 " * 200_000, "with_pieces": True}).encode()
    with (
        serve(built("tokspur"), write_small_model(tmp_path / "m")) as server,
        socket.socket() as connection,
    ):
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.port))
        head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        connection.sendall(head % len(body) + body)
        assert connection.recv(12) == b"HTTP/1.1 200"
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0

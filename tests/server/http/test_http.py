"""HTTP itself, and who is let in."""

import contextlib
import http.client
import json
import signal
import subprocess

import pytest

from support.serving import LONG_HYBRID, serve, write_small_model

BODY = b'{"content": "A"}'
POST = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\n"
LENGTH = b"Content-Length: %d\r\n\r\n" % len(BODY)
TOKENS = b'{"tokens":[65]}'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small")


@pytest.fixture(scope="module")
def server(built, model):
    with serve(built("tokspur"), model) as server:
        yield server


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def everything_from(server, request):
    with server.connect() as connection, connection.makefile("rb") as file:
        connection.sendall(request)
        return file.read()


def test_one_connection_takes_each_way_of_sending_a_body(server):
    with server.connect() as connection:
        connection.sendall(POST + b"Expect: 100-continue\r\n" + LENGTH)
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY + b"\r\n")
        assert response_on(connection) == (200, TOKENS)
        chunks = b"3\r\n%s\r\nd\r\n%s\r\n0\r\n\r\n" % (BODY[:3], BODY[3:])
        for byte in POST + b"Transfer-Encoding: chunked\r\n\r\n" + chunks:
            connection.sendall(bytes([byte]))
        assert response_on(connection) == (200, TOKENS)
        padded = BODY + b" " * (3 << 20)
        connection.sendall(
            POST
            + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(padded), padded)
        )
        assert response_on(connection) == (200, TOKENS)


def test_pipelined_requests_head_and_queries(server):
    head = b"HEAD /heal%74h/?x=1 HTTP/1.1\r\nConnection: close\r\n\r\n"
    first, second = everything_from(server, POST + LENGTH + BODY + head).split(TOKENS)
    assert first.startswith(b"HTTP/1.1 200") and second.startswith(b"HTTP/1.1 200")
    assert second.endswith(b"\r\n\r\n")


def test_an_old_client_gets_a_stream_without_chunks(server):
    body = json.dumps({"prompt": "a", "stream": True, "max_tokens": 2}).encode()
    request = b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    events = everything_from(server, request).partition(b"\r\n\r\n")[2]
    assert events.startswith(b"data: {") and events.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01 a client that expects TLS\r\n\r\n", 400),
        (POST + b"Content-Length: many\r\n\r\n", 400),
        (POST + b"Content-Length: 99999999999\r\n\r\n" + b" " * 500000, 413),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nfffffffff\r\n", 413),
        (POST + b"Content-Encoding: gzip\r\n" + LENGTH + BODY, 415),
        (POST + b"Cookie: " + b"x" * 100000, 431),
    ],
    ids=["tls", "length", "long body", "long chunk", "gzip", "long header"],
)
def test_what_cannot_be_read_is_answered_before_closing(server, request_, status):
    head, _, body = everything_from(server, request_).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status)
    assert json.loads(body)["error"]["message"]


def test_connections_are_limited(built, model):
    with serve(built("tokspur"), model) as server, contextlib.ExitStack() as stack:
        first, *_, last = (stack.enter_context(server.connect()) for _ in range(129))
        assert response_on(last)[0] == 503
        first.sendall(POST + LENGTH + BODY)
        assert response_on(first) == (200, TOKENS)


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "LocalHost:8000", 200),
        ("Host", "[::1]:8000", 200),
        ("Host", "site.example", 403),
        ("Host", "127.0.0.1.site.example", 403),
        ("Origin", "http://localhost:3000", 200),
        ("Origin", "https://localhost.site.example", 403),
        ("Origin", "null", 403),
    ],
)
def test_without_a_key_only_this_machines_names_are_served(server, header, value, status):
    assert server.ask("/tokenize", BODY, {header: value})[0] == status
    assert server.ask("/health", None, {header: value})[0] == status


def test_with_a_key_only_its_holders_are_served(built, model):
    with serve(built("tokspur"), model, "--api-key", "sesame") as server:
        for key in ["", "Bearer", "Bearer sesam", "Bearer sesamesesame", "Bearer sesamE"]:
            assert server.ask("/tokenize", BODY, {"Authorization": key})[0] == 401
        assert server.ask("/v1/models")[0] == 401
        assert server.ask("/tokenize", BODY, {"Authorization": "bearer sesame"})[0] == 200
        assert server.ask("/tokenize", BODY, {"x-api-key": "sesame", "Host": "a.example"})[0] == 200
        assert server.ask("/health", None, {"Host": "a.example"})[0] == 200


def test_a_bad_address_is_refused_before_the_model_is_looked_at(built, server):
    for flags, cause in [
        (["--port", str(server.port)], f"port {server.port} is already in use"),
        (["--host", ""], "--host is empty"),
        (["--host", "0.0.0.0", "--port", "0"], "--api-key is required"),
    ]:
        command = [built("tokspur"), "serve", "--model", "/absent", *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1
        assert cause in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_busy_server_cleanly(built, tmp_path, number):
    model = write_small_model(tmp_path / "long", LONG_HYBRID)
    body = {"prompt": "a", "stream": True, "max_tokens": -1, "logit_bias": {"65": 100}}
    with (
        serve(built("tokspur"), model) as server,
        server.connect(),
        server.send("/v1/completions", body) as connection,
    ):
        connection.getresponse().readline()
        server.process.send_signal(number)
        assert server.process.wait(60) == 0
        server.wait_for_log("cancelled")

"""A server whose log nobody takes."""

import contextlib
import http.client
import json
import os
import pty
import re
import select
import socket
import subprocess
import termios
import time

import pytest

from support.serving import ATTENTION_ONLY, PATIENCE, write_small_model


@pytest.fixture(scope="module")
def command(built, tmp_path_factory):
    model = write_small_model(tmp_path_factory.mktemp("models") / "small", ATTENTION_ONLY)
    flags = "--device cpu --threads 1 --cache-disk 0"
    return [built("tokspur"), "serve", "--model", model, *flags.split()]


@contextlib.contextmanager
def running(command, **streams):
    with subprocess.Popen(command, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def complete(port):
    """Asks until the server has started."""
    deadline = time.monotonic() + PATIENCE
    while True:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            connection.request("POST", "/v1/completions", '{"prompt": "Once", "max_tokens": 2}')
            response = connection.getresponse()
            if response.status == 200:
                assert json.load(response)["usage"]["completion_tokens"] > 0
                return
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_until(descriptor, pattern):
    text = ""
    while not re.search(pattern, text):
        assert select.select([descriptor], [], [], PATIENCE)[0], text
        more = os.read(descriptor, 1 << 16)
        assert more, text
        text += more.decode()
    return text


@pytest.fixture
def full_pipe():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n")
    os.set_blocking(writing, True)
    yield reading, writing
    os.close(reading)
    os.close(writing)


def test_a_pipe_that_nobody_reads_stops_neither_requests_nor_sigterm(command, full_pipe):
    port = free_port()
    with running([*command, "--port", str(port)], stderr=full_pipe[1]) as server:
        complete(port)
        complete(port)
        server.terminate()
        assert server.wait(PATIENCE) == 0


def test_an_error_waits_for_its_reader(command, full_pipe):
    with running([*command, "--port", "0", "--draft", "/"], stderr=full_pipe[1]) as server:
        with pytest.raises(subprocess.TimeoutExpired):
            server.wait(1.5)  # longer than the last lines of a log are waited for
        read_until(full_pipe[0], "tokspur: .*\n")
        assert server.wait(PATIENCE) == 1


def test_a_stopped_terminal_gets_its_lines_later_and_in_order(command):
    screen, terminal = pty.openpty()
    with running([*command, "--port", "0"], stderr=terminal) as server:
        port = int(re.search(r":(\d+)/v1", read_until(screen, "stops it"))[1])
        termios.tcflow(terminal, termios.TCOOFF)  # as Ctrl-S does
        for _ in range(3):
            complete(port)
        termios.tcflow(terminal, termios.TCOON)
        server.terminate()
        lines = re.findall(r"prompt \d+ tokens|stopped", read_until(screen, "stopped"))
        assert [line.split()[0] for line in lines] == ["prompt"] * 3 + ["stopped"]
        assert server.wait(PATIENCE) == 0
    os.close(screen)
    os.close(terminal)


def test_a_start_with_closed_streams(command):
    port = free_port()
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    with running([*closing, *command, "--port", str(port)]) as server:
        complete(port)
        complete(port)
        server.terminate()
        assert server.wait(PATIENCE) == 0

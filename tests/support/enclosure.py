"""Runs a real agent and its server where they can reach nothing but each other.

As a program, this is the first process inside: enclosure.py SERVER_COMMAND LAUNCH_COMMAND, each a
JSON list. The server, if there is one, is started first, and its port is given to `launch`.
"""

import fcntl
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading

# The PID namespace ends whatever an agent leaves running.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


def why_no_enclosure():
    if not shutil.which("unshare"):
        return "there is no `unshare` to make a network namespace with"
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return trial.returncode and f"a network namespace cannot be made: {trial.stderr.strip()}"


def enclosed(server, launch, agent, folder):
    """Popen's arguments for `launch`, with an empty home and a clean environment under `folder`.

    `agent` is the executable that is to be found on PATH.
    """
    for name in ("bin", "home", "tmp"):
        (folder / name).mkdir()
    (folder / "bin" / agent.name).symlink_to(agent)
    (folder / "bin" / "python3").symlink_to(os.path.realpath(sys.executable))
    commands = [json.dumps([str(word) for word in command]) for command in (server, launch)]
    return {
        "args": [shutil.which("unshare"), *UNSHARE[1:], sys.executable, "-I", __file__, *commands],
        "env": {
            "PATH": f"{folder / 'bin'}:/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
        },
    }


def raise_loopback():
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP; every other interface stays down
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


def end_with_server(log):
    for line in log:
        sys.stderr.write(line)
    os._exit(1)


def main(server, launch):
    assert os.getpid() == 1, "this runs only inside its own namespaces"
    raise_loopback()
    if server:
        log = subprocess.Popen(server, stderr=subprocess.PIPE, text=True).stderr
        first_line = log.readline()
        sys.stderr.write(first_line)
        launch[2:2] = ["--port", re.search(r"http://\S+:(\d+)", first_line)[1]]
        threading.Thread(target=end_with_server, args=[log], daemon=True).start()
    os._exit(subprocess.call(launch))


if __name__ == "__main__":
    main(*map(json.loads, sys.argv[1:]))

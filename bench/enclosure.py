"""Where real agents run: Linux namespaces with only loopback, an empty home, a clean environment.

As a program, enclosure.py COMMAND... is the first process inside. It becomes the command.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

# The PID namespace ends whatever an agent leaves running.
OWN_PROCESSES = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
OWN_NETWORK = [*OWN_PROCESSES, "--net"]

# Where scripts/agents.sh puts each. No other copy is ever run.
EXECUTABLES = {
    "aider": "bin/aider",
    "claude": "lib/*/site-packages/claude_agent_sdk/_bundled/claude",
    "codex": "lib/*/site-packages/codex_cli_bin/bin/codex",
}


def installed_agent(name: str, agents: Path) -> Path | None:
    return next(agents.glob(EXECUTABLES[name]), None)


def why_no_enclosure() -> str:
    """Empty if there can be one."""
    if not shutil.which("unshare"):
        return "there is no `unshare` to make a network namespace with"
    trial = subprocess.run([*OWN_NETWORK, "true"], capture_output=True, text=True)
    return f"a network namespace cannot be made: {trial.stderr.strip()}" if trial.returncode else ""


def enclosed(command: list[str]) -> list[str]:
    return [*OWN_NETWORK, sys.executable, "-IS", __file__, *command]


def clean_environment(agent: Path, folder: Path) -> dict[str, str]:
    """With a home and a temporary folder under `folder`, and that agent's executable on PATH."""
    for name in ("bin", "home", "tmp"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "bin" / agent.name).symlink_to(agent)
    (folder / "bin" / "python3").symlink_to(os.path.realpath(sys.executable))
    return {
        "PATH": f"{folder / 'bin'}:/usr/bin:/bin",
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "tmp"),
        "LANG": "C.UTF-8",
    }


def has_only_loopback() -> bool:
    """A new namespace may also list the kernel's tunnel devices, which are down and unrouted."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return os.getpid() == 1 and not routes


def raise_loopback() -> None:
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP; every other interface stays down
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


if __name__ == "__main__":
    if not has_only_loopback():
        sys.exit("this runs only inside its own namespaces")
    raise_loopback()
    os.execvp(sys.argv[1], sys.argv[1:])

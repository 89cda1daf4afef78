"""Runs what a model wrote: in one folder, within limits, and as far from the rest of the machine
as the system allows."""

import contextlib
import functools
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from bench.qualify import HERE

MEMORY_LIMIT = 2 << 30
OUTPUT_LIMIT = 1 << 20

NAMESPACES = "unshare --map-root-user --net --ipc --pid --kill-child --mount-proc"
MAC_PROFILE = """(version 1) (allow default) (deny network*) (deny file-write*)
(allow file-write* (subpath (param "FOLDER")) (literal "/dev/null"))"""


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if it ran out of time
    output: str


@dataclass(frozen=True)
class Confinement:
    description: str
    wrapper: tuple[str, ...] = ()
    mode: str = "shared"  # for confine.py

    def run(self, command: list[str], folder: Path, seconds: float) -> Outcome:
        wrapper = [word.replace("{folder}", str(folder.resolve())) for word in self.wrapper]
        limits = [self.mode, str(math.ceil(seconds) + 1), str(MEMORY_LIMIT)]
        environment = dict.fromkeys(["HOME", "TMPDIR"], str(folder))
        environment |= {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
        environment["PYTHONHASHSEED"] = "0"
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                [*wrapper, sys.executable, "-IS", str(HERE / "confine.py"), *limits, *command],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            # Popen's own timeout polls, which would add up to 50 ms to what is being timed.
            waiter = threading.Thread(target=process.wait)
            waiter.start()
            try:
                # In tenths, so that a harness that was suspended does not blame the tests.
                for _ in range(math.ceil(10 * seconds)):
                    waiter.join(0.1)
                status = process.returncode
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                waiter.join()
            output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_LIMIT))
            return Outcome(status, output.read().decode(errors="replace"))


@functools.cache
def strongest_confinement() -> Confinement:
    namespaces = tuple(NAMESPACES.split())
    sandbox = ("sandbox-exec", "-D", "FOLDER={folder}", "-p", MAC_PROFILE)
    for each in (
        Confinement("namespaces: no network, no writes outside the copy", namespaces, "private"),
        Confinement("namespaces: no network", namespaces),
        Confinement("sandbox-exec: no network, no writes outside the copy", sandbox),
    ):
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(FileNotFoundError):
            if each.run(["true"], Path(folder), 60).status == 0:
                return each
    return Confinement("limits only: the network and the user's files are within reach")

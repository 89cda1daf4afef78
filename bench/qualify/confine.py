"""The first program in a confinement: confine.py private|shared SECONDS BYTES COMMAND...

It sets the limits and becomes the command. With `private` it is in Linux namespaces of its own,
and makes every file read-only but for those in the current folder.
"""

import contextlib
import ctypes
import os
import resource
import struct
import sys

MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY, MS_BIND = 442, -100, 0x8000, 1, 0x1000
PR_SET_SECUREBITS, SECBIT_NOROOT_LOCKED, PR_SET_NO_NEW_PRIVS = 28, 3, 38


def protect_files() -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def call(name: str, *arguments: int | bytes) -> None:
        words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
        if getattr(libc, name)(*words) != 0:
            sys.exit(f"{name}: {os.strerror(ctypes.get_errno())}")

    def change_mounts(path: bytes, add: int, remove: int) -> None:
        attributes = struct.pack("4Q", add, remove, 0, 0)
        call("syscall", MOUNT_SETATTR, AT_FDCWD, path, AT_RECURSIVE, attributes, len(attributes))

    folder = os.getcwdb()
    call("mount", folder, folder, 0, MS_BIND, 0)
    change_mounts(b"/", MOUNT_ATTR_RDONLY, 0)
    change_mounts(folder, 0, MOUNT_ATTR_RDONLY)
    os.chdir(folder)  # into the new mount
    # The command gets no capabilities, so it cannot undo this.
    call("prctl", PR_SET_SECUREBITS, SECBIT_NOROOT_LOCKED, 0, 0, 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def main() -> None:
    _, mode, seconds, memory, *command = sys.argv
    limits = {
        resource.RLIMIT_CPU: int(seconds),
        resource.RLIMIT_AS: int(memory),
        resource.RLIMIT_FSIZE: 32 << 20,
        resource.RLIMIT_CORE: 0,
    }
    if mode == "private":
        protect_files()
        limits[resource.RLIMIT_NPROC] = 256  # outside a namespace, the user's others would count
    for kind, limit in limits.items():
        # A lower limit stays, and macOS takes none on memory.
        with contextlib.suppress(ValueError):
            resource.setrlimit(kind, (limit, limit))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()

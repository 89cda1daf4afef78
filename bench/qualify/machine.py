"""What the machine is, and what happens to its memory."""

import contextlib
import ctypes
import platform
import re
import subprocess
import threading
import time
from pathlib import Path

import psutil

from bench.qualify import Json

ON_MAC = platform.system() == "Darwin"
STOP_SECONDS = 60  # for a server to save its cache


def output_of(*command: str) -> str:
    """Empty if it fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return (done.stdout + done.stderr).strip()


def found_in(path: str, pattern: str = r"(.+)") -> str:
    """Empty if the file or the pattern is absent."""
    try:
        match = re.search(pattern, Path(path).read_text())
    except OSError:
        return ""
    return match[1] if match else ""


def power_mode() -> str:
    if ON_MAC:
        source = re.findall(r"'(.+)'", output_of("pmset", "-g", "batt"))
        modes = re.findall(r"\w*powermode +\d", output_of("pmset", "-g"))
        return ", ".join(" ".join(each.split()) for each in source + modes) or "unknown"
    profile = found_in("/sys/firmware/acpi/platform_profile")
    governor = found_in("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    return ", ".join(filter(None, [profile, governor])) or "not exposed by the system"


def hardware() -> Json:
    if ON_MAC:
        chip = output_of("sysctl", "-n", "machdep.cpu.brand_string")
        system = f"macOS {platform.mac_ver()[0]}"
    else:
        chip = found_in("/proc/cpuinfo", r"model name\s*: (.+)")
        name = found_in("/etc/os-release", r'PRETTY_NAME="(.+)"') or platform.system()
        system = f"{name}, kernel {platform.release().partition('-')[0]}"
    return {
        "chip": chip or platform.machine(),
        "gpu": output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") or None,
        "cores": psutil.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        # A Mac makes its swap files when it needs them.
        "can_swap": ON_MAC or psutil.swap_memory().total > 0,
        "os": system,
        "power_mode": power_mode(),
    }


def fast_cores() -> int:
    on_mac = ON_MAC and output_of("sysctl", "-n", "hw.perflevel0.physicalcpu")
    return int(on_mac or psutil.cpu_count(logical=False) or 1)


def tree_of(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def end_tree(process: subprocess.Popen[bytes]) -> None:
    """Asks a process of ours to stop, and then kills what is left of it and its descendants."""
    tree = tree_of(process.pid) if process.poll() is None else []
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    for each in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def peak_bytes(pid: int) -> int:
    """The system's own high-water mark, so that no peak falls between two samples."""
    if not ON_MAC:
        return 1024 * int(found_in(f"/proc/{pid}/status", r"VmHWM:\s*(\d+)") or 0)
    # Of rusage_info_v4. The resident size omits Metal's buffers, and the footprint mapped files.
    usage, resident, highest_footprint = (ctypes.c_uint64 * 64)(), 8, 30
    ctypes.CDLL(None).proc_pid_rusage(pid, 4, usage)
    return int(max(usage[resident], usage[highest_footprint]))


def stalled_seconds() -> float | None:
    """For which some task has waited for memory since Linux started."""
    total = found_in("/proc/pressure/memory", r"some .*total=(\d+)")
    return int(total) / 1e6 if total else None


def mac_pressure_level() -> int:
    level = ON_MAC and output_of("sysctl", "-n", "kern.memorystatus_vm_pressure_level")
    return int(level or 0)


class MemoryWatch(contextlib.AbstractContextManager["MemoryWatch"]):
    """Samples once a second. Swap and pressure are the whole machine's."""

    def __init__(self) -> None:
        self.server: int | None = None  # its process id
        self.peak = 0
        self.first_swap = self.most_swap = psutil.swap_memory().used
        self.first_level = self.highest_level = mac_pressure_level()
        self.first_stalled = stalled_seconds()
        self.least_available = psutil.virtual_memory().available
        self.began = time.monotonic()
        self.lock = threading.Lock()
        self.ended = threading.Event()
        threading.Thread(target=self.keep_sampling, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.ended.set()

    def keep_sampling(self) -> None:
        while not self.ended.wait(1):
            self.sample()

    def sample(self) -> None:
        with self.lock:
            if server := self.server:
                self.peak = max(self.peak, sum(peak_bytes(each.pid) for each in tree_of(server)))
            self.most_swap = max(self.most_swap, psutil.swap_memory().used)
            self.highest_level = max(self.highest_level, mac_pressure_level())
            self.least_available = min(self.least_available, psutil.virtual_memory().available)

    def result(self) -> Json:
        """None stands for what this system does not tell."""
        self.sample()
        stalled, share = stalled_seconds(), None
        if stalled is not None and self.first_stalled is not None:
            share = (stalled - self.first_stalled) / (time.monotonic() - self.began)
        return {
            "peak_bytes": self.peak or None,
            "swap_growth_bytes": self.most_swap - self.first_swap,
            "least_available_bytes": self.least_available,
            "stalled_share": share,
            "pressure_rose": self.highest_level > self.first_level if self.first_level else None,
        }

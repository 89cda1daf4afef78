"""Runs each fuzz target in turn, and says how far it got. Corpora, logs and failing inputs are kept
beside the fuzzer, and a later run goes on from them."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# A template may spend all its steps and memory, which under the sanitizers takes this much.
BOUNDS = ["-timeout=120", "-rss_limit_mb=4096", "-max_len=8192"]


def fuzz(fuzzer: Path, target: str, seconds: int) -> bool:
    folder = fuzzer.parent / "runs" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [str(fuzzer), f"--target={target}", str(folder / "corpus"), *BOUNDS]
    command += [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    if target == "request":
        command.append("-close_fd_mask=2")  # the server's log of refusals; sanitizers still report
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as output:
        environment = {"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ, "TMPDIR": scratch}
        passed = subprocess.run(command, stderr=output, env=environment).returncode == 0
    log = (folder / "log").read_text(errors="replace")
    runs = ["0", *re.findall(r"number_of_executed_units: (\d+)", log)][-1]
    edges = ["0", *re.findall(r" cov: (\d+)", log)][-1]
    verdict = "no fault" if passed else f"FAILED: see {folder / 'log'}"
    print(f"| {target} | {int(runs):,} | {int(edges):,} | {verdict} |", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", type=Path)
    parser.add_argument("targets", nargs="*", help="by default, all")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    arguments = parser.parse_intermixed_args()
    fuzzer = arguments.fuzzer.resolve()
    known = subprocess.check_output([fuzzer], text=True).split()
    if arguments.seconds < 1 or not set(arguments.targets) <= set(known):
        parser.error(f"--seconds must be at least 1, and the targets are {', '.join(known)}")
    print("| Target | Executions | Edges reached | Result |\n|---|---|---|---|")
    results = [fuzz(fuzzer, target, arguments.seconds) for target in arguments.targets or known]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

"""scripts/install.sh on made-up machines, whose package managers only echo their arguments."""

import shutil
import subprocess

import pytest


@pytest.fixture
def install(source_dir, tmp_path):
    def run(system, user_id, programs, *groups, apt_plan=""):
        scripts = {"uname": f"echo {system}", "id": f"echo {user_id}"}
        scripts |= {name: f'echo {name} "$@"' for name in programs}
        if "apt-get" in programs:
            scripts["apt-get"] = f'[ "$2" != --simulate ] || echo {apt_plan}; echo apt-get "$@"'
            scripts["apt-cache"] = "echo libboost1.81-dev"
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        for name in ("bash", "dirname", "env", "grep"):
            (tmp_path / name).symlink_to(shutil.which(name))
        # A Mac that runs this has curl's headers only inside its SDK, and needs none of OpenSSL's.
        for header in (tmp_path / "include/curl/curl.h", tmp_path / "include/openssl/sha.h"):
            header.parent.mkdir(parents=True)
            header.touch()
        variables = {"PATH": str(tmp_path), "CMAKE_PREFIX_PATH": str(tmp_path)}
        command = [tmp_path / "bash", source_dir / "scripts/install.sh", *groups]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    return run


def test_a_complete_machine_is_left_alone(install):
    done = install("Linux", 1000, ["c++", "cmake", "ninja", "apt-get", "sudo"], "build")
    assert (done.returncode, done.stdout) == (0, "")


def test_apt_installs_only_what_is_missing(install):
    lines = install("Linux", 0, ["cmake", "apt-get"], "build").stdout.splitlines()
    assert lines[0] == "Installing with apt-get: g++ ninja-build"
    assert lines[-1] == "apt-get install -q --yes --no-install-recommends g++ ninja-build"


def test_apt_asks_before_it_removes_a_package(install):
    done = install("Linux", 1000, ["apt-get", "sudo"], "build", apt_plan="Remv libboost1.74-dev")
    assert done.stdout.splitlines()[-1].startswith("sudo env ")
    assert "--yes" not in done.stdout


def test_without_sudo_the_command_is_given(install):
    done = install("Linux", 1000, ["c++", "cmake", "apt-get"], "build")
    assert done.returncode == 1
    assert "apt-get install ninja-build" in done.stderr


def test_homebrew(install):
    done = install("Darwin", 501, ["ninja", "brew"], "build")
    assert done.stdout.splitlines() == ["Installing with Homebrew: cmake", "brew install cmake"]

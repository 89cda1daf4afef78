"""The archive and `cmake --install`, used from outside the checkout."""

import plistlib
import re
import shlex
import subprocess
import tarfile

import pytest

from support.serving import PATIENCE, Server


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def unpacked(built, build_dir, source_dir, tmp_path_factory):
    built("tokspur")
    archive = output_of("bash", source_dir / "scripts/package.sh", build_dir).strip()
    folder = tmp_path_factory.mktemp("a user's folder")
    output_of("tar", "-xzf", archive, "-C", folder)
    with tarfile.open(archive) as members:
        programs = [m.name for m in members if m.isfile() and m.mode & 0o111]
    (root,) = folder.iterdir()
    assert programs == [f"{root.name}/bin/tokspur"]
    return root


@pytest.fixture(scope="module")
def flags(unpacked):
    """Each command's long flags, as its --help lists them."""
    program = unpacked / "bin/tokspur"
    listing = output_of(program, "--help").lower().partition("subcommands:")[2]
    return {
        command: set(re.findall(r"(?m)^ +(?:-\w, *)?(--[\w-]+)", output_of(program, command, "-h")))
        for command in re.findall(r"(?m)^  (\w+)", listing)
    }


@pytest.mark.parametrize("way", ["archive", "install"])
def test_it_runs_a_real_model_elsewhere(way, unpacked, build_dir, real_model, tmp_path):
    if way == "install":
        output_of("cmake", "--install", build_dir, "--prefix", tmp_path)
    program = (unpacked if way == "archive" else tmp_path) / "bin/tokspur"
    question = ["--temperature", "0", "--max-tokens", "12", "What is the capital of France?"]
    options = {"cwd": tmp_path, "env": {"HOME": str(tmp_path)}, "stdin": subprocess.DEVNULL}
    assert "Paris" in output_of(program, "run", "--model", real_model, *question, **options)


def test_the_notices_have_versions_and_licence_texts(unpacked):
    notices = (unpacked / "share/doc/tokspur/THIRD-PARTY.md").read_text()
    for name in ("Boost.Beast", "nlohmann/json", "CLI11", "fmt", "xxHash", "libcurl"):
        assert re.search(rf"(?m)^\| {name} \| \d+\.[\d.]+ \| \S", notices), name
    assert "Permission is hereby granted" in notices and "Redistributions in binary form" in notices


def test_the_manual_page_has_every_flag(unpacked, flags, installed):
    page = unpacked / "share/man/man1/tokspur.1"
    command = [installed("groff"), "-man", "-Tascii", "-P-cbou", "-ww", page]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert len(flags["serve"]) > 10
    assert set().union(*flags.values()) <= set(re.findall(r"--[\w-]+", done.stdout))


def bash_offers(shell, share, line):
    script = 'source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _tokspur'
    script += '; echo "${COMPREPLY[@]}"'
    file = share / "bash-completion/completions/tokspur"
    return output_of(shell, "-c", script, "-", file, *line.split(" ")).split()


def fish_offers(shell, share, line):
    file = share / "fish/vendor_completions.d/tokspur.fish"
    script = "source $argv[1]; complete -C $argv[2]"
    lines = output_of(shell, "--no-config", "-c", script, file, line).splitlines()
    return [offer.partition("\t")[0] for offer in lines]


def zsh_offers(shell, share, line):
    """Zsh completes only at a terminal. What it would list is caught on its way to compadd."""
    script = r"""
      zmodload zsh/zpty
      zpty shell "$1" -f -i
      zpty -w shell "fpath=(${(q)2} \$fpath); autoload compinit; compinit -u -d ${(q)2}.dump"
      zpty -w shell 'compadd() { local -a got
        [[ " $* " == *" -"[OAD]" "* ]] && { builtin compadd "$@"; return }
        builtin compadd -O got "$@"; print -l "" OFFER:$^got; builtin compadd "$@" }'
      zpty -w shell 'finish() { print FINI""SHED }; comppostfuncs=(finish)'
      zpty -w -n shell "$3"$'\t'
      zpty -r shell seen '*FINISHED*'
      print -r -- $seen"""
    seen = output_of(shell, "-fc", script, "-", shell, share / "zsh/site-functions", line)
    return re.findall(r"(?m)^OFFER:([\w-]+)", seen)


@pytest.mark.parametrize("offers", [bash_offers, zsh_offers, fish_offers])
def test_shells_complete_commands_flags_and_choices(offers, unpacked, flags, installed):
    shell = installed(offers.__name__.partition("_")[0])

    def offered(line):
        return set(offers(shell, unpacked / "share", "tokspur " + line))

    assert offered("se") == {"serve"}
    assert offered("serve --") == flags["serve"]
    assert offered("run --device ") == {"auto", "cpu", "gpu"}
    assert "codex" in offered("launch cod")


def test_the_units_commands_start_a_server(unpacked, real_model, tmp_path):
    """Without systemd or launchd: only what each would execute is run."""
    (tmp_path / "Library/Logs").mkdir(parents=True)
    (tmp_path / ".local").symlink_to(unpacked)
    unit = (unpacked / "share/tokspur/tokspur.service").read_text().replace("%h", str(tmp_path))
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", unit))
    command = ["env", "-i", settings["Environment"], *shlex.split(settings["ExecStart"])]
    with Server(*command, "--model", real_model, "--port", "0", "--cache-disk", "0") as server:
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0

    agent = plistlib.loads((unpacked / "share/tokspur/tokspur.plist").read_bytes())
    *shell, script = agent["ProgramArguments"]
    subprocess.run([*shell, script + " --port none"], env={"HOME": str(tmp_path)}, check=False)
    assert "--port: Value none not in range" in (tmp_path / "Library/Logs/tokspur.log").read_text()


def test_the_formula_pins_the_metal_cpp_that_cmake_does(source_dir):
    def pin(name):
        return re.findall(r"https://\S+\.zip|[0-9a-f]{64}", (source_dir / name).read_text())

    assert pin("HomebrewFormula/tokspur.rb") == pin("cmake/MetalCpp.cmake") != []

#!/bin/bash
# agents.sh FOLDER: installs the coding agents that tests/agents runs, in a virtual environment of
# their own, and links their executables into FOLDER/agents-bin. Does nothing if they are there.
set -eu

scripts=$(dirname "$0")
requirements=$scripts/../tests/agents/requirements.txt
if cmp -s "$requirements" "$1/requirements.txt"; then exit 0; fi

echo "Installing Claude Code, Codex and aider into $1"
"$(bash "$scripts/venv.sh" --find)" -m venv --clear "$1"
# uv installs aider's hundred packages several times faster than pip.
"$1/bin/python" -m pip install --quiet uv==0.13.15
"$1/bin/uv" pip install --quiet --no-cache --python "$1/bin/python" --requirement "$requirements"
cp "$requirements" "$1/requirements.txt"

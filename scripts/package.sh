#!/bin/bash
# package.sh BUILD: archives a finished build as BUILD/tokspur-VERSION-SYSTEM-PROCESSOR.tar.gz, and
# prints that path. Written for macOS's bash 3.2.
set -eu

scripts=$(dirname "$0")
build=$(cd "$1" && pwd)
name=$(echo "$("$build/tokspur" --version) $(uname -sm)" | tr 'A-Z ' 'a-z-')
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

cmake --install "$build" --prefix "$staging/$name" --strip >/dev/null
"$(bash "$scripts/venv.sh" --find)" "$scripts/audit.py" "$build" --notices \
  >"$staging/$name/share/doc/tokspur/THIRD-PARTY.md"
# COPYFILE_DISABLE keeps macOS from adding a ._ file for each file.
COPYFILE_DISABLE=1 tar -czf "$build/$name.tar.gz" -C "$staging" "$name"
echo "$build/$name.tar.gz"

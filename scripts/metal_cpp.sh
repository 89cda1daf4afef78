#!/bin/bash
# metal_cpp.sh PYTHON FOLDER: puts Apple's metal-cpp headers in FOLDER, for the checks of the Mac
# build that run on Linux. Apple ships them inside its mlx-metal package.
set -eu

python=$1
folder=$2
if [ -d "$folder/Metal" ]; then exit 0; fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "Taking metal-cpp from Apple's mlx-metal package"
"$python" -m pip download --quiet --no-deps --only-binary=:all: --platform macosx_15_0_arm64 \
  --dest "$work" mlx-metal==0.32.5
"$python" -m zipfile --extract "$work"/*.whl "$work"
mkdir -p "$(dirname "$folder")"
mv "$work/mlx/include/metal_cpp" "$folder"

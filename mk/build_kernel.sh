#!/usr/bin/env bash
# Usage: build_kernel.sh NAME [CMAKE OPTION...]
# Creates a copy of the package in build/NAME/nnci, with a kernel built with those options.
set -euo pipefail
build_directory=build/$1
shift
cmake -S . -B "$build_directory" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DPython_EXECUTABLE="$(command -v python)" "$@"
cmake --build "$build_directory"
rm -rf "$build_directory/nnci"
cp -r src/nnci "$build_directory"
find "$build_directory/nnci" -name "*.so" -delete
# Drop the ABI tag from each module name, since it is wrong for a cross-compiled build.
shopt -s nullglob
for module in "$build_directory"/*.{so,pyd}; do
    name=$(basename "$module")
    source_path=$(find "$build_directory/nnci" -name "${name%%.*}.pyx")
    cp "$module" "${source_path%.pyx}.${name##*.}"
done

#!/usr/bin/env bash
# Usage: check.sh installs|processors|compilers|windows|versions, through the targets in wheels.mk.
set -euo pipefail
root=$PWD
python=$(command -v python)
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT

# run_demo NAME PYTHON REQUIREMENT...: install in a clean environment, and run without a compiler.
run_demo() {
    local environment=$temp_directory/$1
    echo "== $1"
    uv venv -q --python "$2" "$environment"
    shift 2
    uv pip install -q --python "$environment" "$@"
    ln -s "$(command -v lscpu)" "$environment/bin" # joblib counts cores with it
    (cd "$temp_directory" && export PATH=$environment/bin && nnci info && nnci demo)
}

# assert_same_digest INSTRUCTION_SET DIRECTORY COMMAND...: fail unless the digest equals $digest.
assert_same_digest() {
    local actual
    echo "== ${*:2}"
    actual=$(PYTHONPATH=$2 "${@:3}" mk/fingerprint.py)
    [[ $actual == $1" $digest" ]] || { echo "Expected '$1 $digest', found '$actual'."; exit 1; }
}

compute_digest() { PYTHONPATH=$1 python mk/fingerprint.py | cut -d' ' -f2; }

check_installs() {
    run_demo wheel "$python" dist/*.whl
    run_demo sdist "$python" dist/*.tar.gz
    run_demo git "$python" "git+file://$root"
}

check_processors() {
    unset OPENBLAS_CORETYPE # OpenBLAS must detect the emulated CPU.
    uv pip install -q --python "$python" --no-deps --target "$temp_directory/wheel" dist/*.whl
    digest=$(compute_digest "$temp_directory/wheel")
    assert_same_digest avx2 "$temp_directory/wheel" qemu-x86_64 -cpu Haswell,check=off "$python"
    assert_same_digest baseline "$temp_directory/wheel" qemu-x86_64 -cpu Nehalem "$python"
    # A CPU with AVX2, under an OS without XSAVE support.
    assert_same_digest baseline "$temp_directory/wheel" \
        qemu-x86_64 -cpu Haswell,-xsave,check=off "$python"

    mk/build_kernel.sh aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
    uv pip install -q --python "$python" --python-platform aarch64-manylinux_2_28 \
        --target build/aarch64 numpy lazy-loader
    assert_same_digest baseline build/aarch64 qemu-aarch64 -L /usr/aarch64-linux-gnu \
        "${ARM_PYTHON:?set it to an aarch64 Python of the same version as the host one}"
}

check_compilers() {
    mk/build_kernel.sh clang -DCMAKE_CXX_COMPILER=clang++
    digest=$(compute_digest build/clang)
    # NNCI_SCALAR selects the scalar loops that MSVC compiles.
    mk/build_kernel.sh scalar -DCMAKE_CXX_COMPILER=g++ -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON \
        -DCMAKE_CXX_FLAGS=-DNNCI_SCALAR
    assert_same_digest '*' build/scalar python
    PYTHONPATH=build/scalar \
        python -c "import nnci.neighbors as n; assert not n.build_info()['openmp']"
    PYTHONPATH=build/clang python -m pytest -q --noconftest tests/neighbors/test_exactness.py
}

# Under Wine, Python needs pipes for its streams, and ends its lines with CR LF.
run_windows_python() { : | "${loader[@]}" "$WINDOWS_PYTHON" "$@" 2> >(cat >&2) | tr -d '\r'; }

build_for_windows() {
    mk/build_windows.sh "$@"
    cp "$(dirname "$WINDOWS_PYTHON")/Library/bin/libomp.dll" "build/$1/nnci"
    uv pip install -q --python "$python" --python-platform windows --target "build/$1" \
        numpy lazy-loader pytest
}

check_windows() {
    : "${WINDOWS_PYTHON:?set it to a python.exe of the same version as the host Python}"
    # Microsoft's C runtime is in that Python's directory, and overrides Wine's.
    # Python's platform module crashes in Wine 8's WMI (wbemprox), so disable that DLL.
    export WINEPREFIX=$temp_directory/wine WINEDEBUG=-all
    export WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe=d;wbemprox=d"
    trap 'wineserver -k || true; wineserver -w; rm -rf "$temp_directory"' EXIT
    mk/build_kernel.sh host
    digest=$(compute_digest build/host)
    sets=$(PYTHONPATH=build/host \
        python -c "from nnci import _knn; print(*_knn.get_instruction_sets())")

    loader=(wine)
    build_for_windows windows -DNNCI_REQUIRE_CLANG_CL=ON
    for name in $sets; do
        NNCI_INSTRUCTION_SET=$name assert_same_digest "$name" build/windows run_windows_python
    done
    PYTHONPATH=build/windows run_windows_python -m pytest -q --noconftest \
        tests/neighbors/test_{exactness,index,points}.py tests/learners/test_spline_loops.py \
        tests/networks/test_elu.py

    # With a clang-cl that fails, the build must warn and fall back to scalar loops.
    build_for_windows windows-scalar -DNNCI_CLANG_CL="$(type -P false)" \
        -DCMAKE_CXX_FLAGS=-DNNCI_SCALAR
    assert_same_digest baseline build/windows-scalar run_windows_python

    # If Wine re-executed its loader, the new process would run outside the emulator.
    export WINELOADERNOEXEC=1
    unset OPENBLAS_CORETYPE
    for pair in Haswell:avx2 Haswell,-xsave:baseline; do
        loader=(qemu-x86_64 -cpu "${pair%:*},check=off" "${WINELOADER:-/usr/lib/wine/wine64}")
        assert_same_digest "${pair#*:}" build/windows run_windows_python
    done
}

# run_tests NAME ARGUMENT...: run pytest in that environment, with its installed versions pinned.
run_tests() {
    uv pip freeze -q --python "$temp_directory/$1" | grep -v nnci > "$temp_directory/pins.txt"
    uv pip install -q --python "$temp_directory/$1" -c "$temp_directory/pins.txt" --group test
    "$temp_directory/$1/bin/pytest" -q -n 2 --dist worksteal "${@:2}"
}

check_versions() {
    run_demo lowest "$python" --resolution lowest-direct -r pyproject.toml dist/*.whl
    run_tests lowest || status=1
    # The newest Python has no TensorFlow.
    uv venv -q --python "${NEWEST_PYTHON:-python3.15}" "$temp_directory/newest"
    uv pip install -q --python "$temp_directory/newest" dist/*.tar.gz
    run_tests newest tests/{datasets,inputs,matching,neighbors,io} -k "not tensorflow" || status=1
    return "${status:-0}"
}

"check_$1"

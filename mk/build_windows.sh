#!/usr/bin/env bash
# Usage: build_windows.sh NAME [CMAKE OPTION...], as build_kernel.sh, for WINDOWS_PYTHON.
# Cross-compiles through the MSVC branches of the build. Microsoft's compiler, headers and static
# libraries aren't available on Linux, so clang-cl and MinGW's replace them.
set -euo pipefail
prefix=$(dirname "$WINDOWS_PYTHON")
llvm=$(dirname "$(realpath "$(command -v "${CLANG_CL:-clang-cl}")")")
gcc=$(dirname "$(x86_64-w64-mingw32-g++ -print-libgcc-file-name)")
crt=$(realpath "$(x86_64-w64-mingw32-g++ -print-file-name=libucrt.a)")

# clang-cl reads the INCLUDE and CL variables, as MSVC does.
export INCLUDE="$gcc/include/c++;$gcc/include/c++/x86_64-w64-mingw32;${crt%/lib/*}/include"
INCLUDE+=";$prefix/Library/include"
export CL="-w /GS- -fgnuc-version=12 -D__MINGW32__ -D__MINGW64__ -D_UCRT -D__MINGW_IMPORT=extern"
CL+=" -DUSE_NO_MINGW_SETJMP_TWO_ARGS"

link="-lldmingw -noentry -nodefaultlib -manifest:no -alternatename:__chkstk=___chkstk_ms"
# The linker requires _fltused and the type_info vtable, but they are never read.
link+=" -alternatename:_fltused=__ImageBase -alternatename:??_7type_info@@6B@=__ImageBase"

mk/build_kernel.sh "$@" -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_CXX_COMPILER="$llvm/clang-cl" \
    -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY -DCMAKE_MODULE_LINKER_FLAGS="$link" \
    -DCMAKE_CXX_STANDARD_LIBRARIES="$prefix/ucrtbase.dll $crt $gcc/libgcc.a" \
    -DPython_INCLUDE_DIR="$prefix/include" -DPython_LIBRARY="$(echo "$prefix"/libs/python3??.lib)" \
    -DOpenMP_CXX_FLAGS=-openmp -DOpenMP_CXX_LIB_NAMES=libomp \
    -DOpenMP_libomp_LIBRARY="$prefix/Library/lib/libomp.lib"

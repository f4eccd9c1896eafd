cmake_minimum_required(VERSION 3.18)
project(nnci LANGUAGES CXX)

option(NNCI_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(NNCI_REQUIRE_CLANG_CL "With MSVC, fail rather than fall back to scalar loops" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

set(source_dir "${CMAKE_CURRENT_SOURCE_DIR}/src/nnci")
file(GLOB includes CONFIGURE_DEPENDS "${source_dir}/_kernel/*.pxi")
file(GLOB headers CONFIGURE_DEPENDS "${source_dir}/_kernel/*.h")

# A fused multiply-add rounds differently, which would make ties depend on the processor.
# The tiles may use it, since their error bound covers it and they only filter candidates.
if(MSVC)
  # With clang-cl, /fp:precise alone still allows contraction.
  add_compile_options(/fp:precise $<$<CXX_COMPILER_ID:Clang>:/clang:-ffp-contract=off>)
else()
  add_compile_options(-ffp-contract=off -fno-math-errno -fno-strict-aliasing)
endif()

# `path` is the module's path under src/nnci. Further arguments are the files that it includes.
function(add_extension path)
  get_filename_component(name "${path}" NAME)
  get_filename_component(package_directory "nnci/${path}" DIRECTORY)
  string(REPLACE "/" "." module_name "nnci/${path}")
  add_custom_command(
    OUTPUT ${name}.cpp
    COMMAND Python::Interpreter -m cython --cplus --module-name ${module_name}
            "${source_dir}/${path}.pyx" --output-file ${name}.cpp
    DEPENDS "${source_dir}/${path}.pyx" ${ARGN}
    VERBATIM)
  python_add_library(${name} MODULE WITH_SOABI "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  target_include_directories(${name} PRIVATE "${source_dir}")
  target_compile_features(${name} PRIVATE cxx_std_17)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  if(NNCI_SANITIZE)
    set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${sanitize} -O1 -g1 -fno-omit-frame-pointer)
    target_link_options(${name} PRIVATE ${sanitize})
  endif()
  install(TARGETS ${name} DESTINATION "${package_directory}")
endfunction()

add_extension(_knn ${includes})
add_extension(policy/_histogram)
add_extension(learners/splines/_splines)
add_extension(networks/_elu)
# -fno-trapping-math lets loops with conditional expressions vectorise, and changes no result.
if(NOT MSVC)
  target_compile_options(_splines PRIVATE -fno-trapping-math)
  target_compile_options(_elu PRIVATE -fno-trapping-math)
endif()

# MSVC lacks vector types, so clang-cl compiles the tiles. MSVC compiles the rest, for its OpenMP:
# LLVM's runtime aborts a process that has also loaded Intel's.
if(MSVC AND CMAKE_CXX_COMPILER_ARCHITECTURE_ID STREQUAL "x64")
  # Prefer Visual Studio's clang-cl, since Microsoft's headers reject older versions.
  get_filename_component(tools "${CMAKE_CXX_COMPILER}" DIRECTORY)
  find_program(NNCI_CLANG_CL clang-cl HINTS "${tools}" "${tools}/../../../../../Llvm/x64/bin")
  set(clang_cl "${NNCI_CLANG_CL}" --target=x86_64-pc-windows-msvc /std:c++17 "/I${source_dir}")
  execute_process(COMMAND ${clang_cl} /Zs /TP -DNNCI_TILE=baseline_tile
                          -- "${source_dir}/_kernel/tile.h"
                  RESULT_VARIABLE status ERROR_VARIABLE errors)
  if(NOT status EQUAL 0)
    unset(clang_cl)
    set(level WARNING)
    if(NNCI_REQUIRE_CLANG_CL)
      set(level FATAL_ERROR)
    endif()
    message(${level} "Without a working clang-cl, nnci's neighbour search has only scalar loops. "
                     "Add Visual Studio's C++ Clang tools.\n${NNCI_CLANG_CL}: ${status}\n${errors}")
  endif()
endif()

# The tile is compiled once for each instruction set, and chosen at run time.
function(add_tile name)
  set(file "${CMAKE_CURRENT_BINARY_DIR}/tile_${name}.cpp")
  file(CONFIGURE OUTPUT "${file}" CONTENT "#define NNCI_TILE ${name}_tile\n#include <_kernel/tile.h>\n")
  set(options -ffp-contract=fast ${ARGN})
  if(clang_cl)
    list(TRANSFORM options PREPEND /clang:)
    # The linker requires the same C runtime as in the rest of the module.
    add_custom_command(
      OUTPUT "${file}.obj"
      COMMAND ${clang_cl} /c /O2 /clang:-O3 /MD$<$<CONFIG:Debug>:d> ${options}
              "/Fo${file}.obj" -- "${file}"
      DEPENDS "${file}" ${headers}
      VERBATIM)
    string(APPEND file .obj)
  elseif(NOT MSVC)
    set_source_files_properties("${file}" PROPERTIES COMPILE_OPTIONS "${options}")
  endif()
  target_sources(_knn PRIVATE "${file}")
endfunction()

add_tile(baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "cstddef" NNCI_X86_64)
# On Windows, GCC misaligns wide vectors on the stack.
if(clang_cl OR (NNCI_X86_64 AND NOT WIN32))
  add_tile(avx2 -mavx2 -mfma)
  add_tile(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vnni -mfma)
  target_compile_definitions(_knn PRIVATE NNCI_X86_TILES)
endif()

find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_knn PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "Building nnci without OpenMP: the neighbour search will use one thread.")
endif()

# Settings for tsched's own tests, benchmarks and examples. A project that uses tsched never sees them.

option(TSCHED_WERROR "Treat warnings as errors" OFF)
option(TSCHED_SANITIZERS "Also test the host backend under TSan, and under ASan with UBSan" OFF)
option(TSCHED_QUICK_BUILD "Leave examples, benchmarks and the tests of programs unoptimized, as CI does" OFF)

set(TSCHED_CUDA_ARCHITECTURE sm_80 CACHE STRING "For the kernels of examples; later GPUs compile their PTX")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
# Build times are stated for -O2.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wpedantic $<$<BOOL:${TSCHED_WERROR}>:-Werror>)

find_program(TSCHED_CCACHE ccache)
if(TSCHED_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${TSCHED_CCACHE})
endif()

# Adds the tests, benchmarks and examples. Installing needs none of them, so they give way if they lack a dependency.
macro(tsched_add_development)
  tsched_find_headers(doctest doctest/doctest.h doctest-dev)
  find_package(ZLIB QUIET)
  if(NOT ZLIB_FOUND)
    string(APPEND lack " zlib is missing. Install it (on Debian or Ubuntu: apt install zlib1g-dev), "
                       "or add its prefix to CMAKE_PREFIX_PATH.")
  endif()
  if(lack)
    string(STRIP "${lack}" lack)
    message(NOTICE "tsched: no tests, benchmarks or examples. ${lack}")
  else()
    # Our own headers must raise their warnings here.
    set_target_properties(tsched_headers PROPERTIES SYSTEM OFF)
    if(TARGET tsched_cuda)
      cmake_path(GET TSCHED_cudart_LIBRARY PARENT_PATH TSCHED_CUDA_LIBRARY_DIR)
      find_library(TSCHED_cublas_LIBRARY cublas HINTS ${TSCHED_CUDA_LIBRARY_DIR})
      find_library(TSCHED_cusolver_LIBRARY cusolver HINTS ${TSCHED_CUDA_LIBRARY_DIR})
      if(TSCHED_cublas_LIBRARY AND TSCHED_cusolver_LIBRARY)
        set(TSCHED_SOLVER_LIBRARIES ${TSCHED_cusolver_LIBRARY} ${TSCHED_cublas_LIBRARY})
      endif()
    endif()
    enable_testing()
    # Ninja starts jobs in this order, and the tests take longest.
    add_subdirectory(tests)
    add_subdirectory(python)
    add_subdirectory(tests/python)
    add_compile_options($<$<BOOL:${TSCHED_QUICK_BUILD}>:-O0>)
    add_subdirectory(bench)
    add_subdirectory(examples)
  endif()
endmacro()

# An executable from one .cu file. CMake 3.25 cannot ask nvcc for C++20, so nvcc is called directly. Without nvcc, the
# file is built as C++ if it says that it runs ON_HOST too, and is otherwise left out.
function(tsched_add_cuda_program target source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "ON_HOST" "" "FLAGS")
  if(TARGET tsched_cuda AND TSCHED_NVCC)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}.o)
    set(folders "$<TARGET_PROPERTY:tsched_precompiled,INCLUDE_DIRECTORIES>")
    add_custom_command(
      OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d COMMAND_EXPAND_LISTS VERBATIM
      COMMAND ${TSCHED_NVCC} -std=c++20 $<IF:$<BOOL:${TSCHED_QUICK_BUILD}>,-O0,-O2> -arch=${TSCHED_CUDA_ARCHITECTURE}
              -ccbin ${CMAKE_CXX_COMPILER} ${arg_FLAGS}
              "-I$<JOIN:$<FILTER:${folders},EXCLUDE,^/usr/include$>,;-I>"
              "-D$<JOIN:$<TARGET_PROPERTY:tsched_precompiled,COMPILE_DEFINITIONS>,;-D>"
              "$<$<BOOL:${TSCHED_WERROR}>:-Werror;all-warnings>"
              -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object})
    add_executable(${target} ${object})
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  elseif(arg_ON_HOST)
    set_source_files_properties(${source} PROPERTIES LANGUAGE CXX)
    add_executable(${target} ${source})
  else()
    return()
  endif()
  target_link_libraries(${target} PRIVATE tsched::precompiled)
endfunction()

# Settings for tsched's own tests, benchmarks and examples. A project that uses tsched never sees them.

option(TSCHED_WERROR "Treat warnings as errors" OFF)
option(TSCHED_SANITIZERS "Also test the host backend under TSan, and under ASan with UBSan" OFF)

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

# An executable from one .cu file. CMake 3.25 cannot ask nvcc for C++20, so nvcc is called directly. Without nvcc, the
# file is built as C++ if it says that it runs ON_HOST too, and is otherwise left out.
function(tsched_add_cuda_program target source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "ON_HOST" "" "FLAGS")
  if(TARGET tsched_cuda AND TSCHED_NVCC)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}.o)
    set(folders "$<TARGET_PROPERTY:tsched_precompiled,INCLUDE_DIRECTORIES>")
    add_custom_command(
      OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d COMMAND_EXPAND_LISTS VERBATIM
      COMMAND ${TSCHED_NVCC} -std=c++20 -O2 -arch=${TSCHED_CUDA_ARCHITECTURE} -ccbin ${CMAKE_CXX_COMPILER} ${arg_FLAGS}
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

# Settings for tsched's own tests, benchmarks and examples. A project that uses tsched never sees them.

option(TSCHED_WERROR "Treat warnings as errors" OFF)
option(TSCHED_SANITIZERS "Also test the host backend under TSan, and under ASan with UBSan" OFF)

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

cmake_minimum_required(VERSION 3.25)
project(tsched VERSION 0.1.0 LANGUAGES CXX)

option(TSCHED_CUDA "Use the CUDA backend when the toolkit and cuDNN are found" ON)
option(TSCHED_CBLAS "Multiply through OpenBLAS on the host when it is found" ON)
option(TSCHED_MPI "Offer tsched::distributed when MPI is found" ON)

include(cmake/Dependencies.cmake)

# What every configuration shares. The sanitizer builds start from here too.
add_library(tsched_headers INTERFACE)
target_include_directories(tsched_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(tsched_headers INTERFACE cxx_std_20)
find_package(Threads REQUIRED)
tsched_require_headers(range-v3 range-v3::range-v3 range/v3/version.hpp librange-v3-dev)
tsched_require_headers(nlohmann_json nlohmann_json::nlohmann_json nlohmann/json.hpp nlohmann-json3-dev)
target_link_libraries(tsched_headers INTERFACE Threads::Threads tsched_range-v3 tsched_nlohmann_json)

add_library(tsched INTERFACE)
add_library(tsched::tsched ALIAS tsched)
target_link_libraries(tsched INTERFACE tsched_headers)

if(TSCHED_CUDA)
  tsched_find_cuda()
endif()
if(TARGET tsched_cuda)
  target_link_libraries(tsched INTERFACE tsched_cuda)
else()
  target_compile_definitions(tsched INTERFACE TSCHED_NO_CUDA)
endif()

if(TSCHED_CBLAS)
  tsched_find_cblas()
endif()
if(TARGET tsched_cblas)
  target_link_libraries(tsched INTERFACE tsched_cblas)
endif()

if(TSCHED_MPI)
  tsched_find_distributed()
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Development.cmake)
endif()

# The same library, with the compiler built once and not in every file that calls it.
add_library(tsched_precompiled STATIC EXCLUDE_FROM_ALL cmake/precompiled.cpp)
add_library(tsched::precompiled ALIAS tsched_precompiled)
target_link_libraries(tsched_precompiled PUBLIC tsched)
target_compile_definitions(tsched_precompiled PUBLIC TSCHED_PRECOMPILED)
set_target_properties(tsched_precompiled PROPERTIES POSITION_INDEPENDENT_CODE ON)

if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

cmake_minimum_required(VERSION 3.25)
project(tsched VERSION 0.2.0 DESCRIPTION "A header-only C++20 scheduling framework for CUDA" LANGUAGES CXX)

# CMake lends this version to an enclosing project that has none.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT ${CMAKE_PROJECT_NAME}_VERSION AND CMAKE_PROJECT_VERSION STREQUAL PROJECT_VERSION)
  foreach(part "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()

option(TSCHED_INSTALL "Install tsched's headers and CMake package" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests, benchmarks and examples" ON)
endif()

include(cmake/Targets.cmake)
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  include(cmake/Development.cmake)
endif()

tsched_add_targets(${PROJECT_SOURCE_DIR}/include problems)
if(problems)
  message(FATAL_ERROR "tsched cannot be used here.\n${problems}")
endif()

if(TSCHED_INSTALL)
  include(cmake/Install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  tsched_add_development()
elseif(SKBUILD)
  add_subdirectory(python)
endif()

# A project of its own. Copy it anywhere.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

set(TSCHED_GIT_URL "" CACHE STRING "Fetch tsched from this URL or folder, and not from an installed copy")
set(TSCHED_GIT_TAG HEAD CACHE STRING "The tag, branch or commit to fetch")

if(TSCHED_GIT_URL)
  # Git runs in the build folder, where a relative path would mean something else.
  if(NOT TSCHED_GIT_URL MATCHES "^/|:")
    file(REAL_PATH ${TSCHED_GIT_URL} folder BASE_DIRECTORY "$ENV{PWD}" EXPAND_TILDE)
    set_property(CACHE TSCHED_GIT_URL PROPERTY VALUE ${folder})
  endif()
  include(FetchContent)
  FetchContent_Declare(tsched GIT_REPOSITORY ${TSCHED_GIT_URL} GIT_TAG ${TSCHED_GIT_TAG})
  FetchContent_MakeAvailable(tsched)
else()
  find_package(tsched 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE tsched::tsched)

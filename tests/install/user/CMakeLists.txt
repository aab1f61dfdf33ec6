# A user's project, for cases.sh. It has an older policy version and an older C++ standard than tsched.
cmake_minimum_required(VERSION 3.16)
project(user LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(OWN_DEPENDENCIES)
  add_library(range-v3 INTERFACE)
  add_library(json INTERFACE)
  add_library(nlohmann_json::nlohmann_json ALIAS json)
endif()

if(SOURCE)
  add_subdirectory(${SOURCE} tsched)
else()
  add_subdirectory(finds first)
  add_subdirectory(finds second)
endif()

add_executable(user main.cpp)
target_link_libraries(user PRIVATE tsched::tsched)

# A library of the user's can be exported without tsched's targets.
add_library(model INTERFACE)
target_link_libraries(model INTERFACE tsched::precompiled)
install(TARGETS model EXPORT user)
install(EXPORT user DESTINATION share/user)

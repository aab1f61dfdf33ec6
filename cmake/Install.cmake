# `cmake --install` and CPack. Nothing compiled is installed, and nothing that was found on this machine.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/tsched)
file(RELATIVE_PATH include_from_package ${CMAKE_INSTALL_FULL_DATADIR}/cmake/tsched ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# Made outside find_package's sight, since they work only where they are installed.
set(made ${PROJECT_BINARY_DIR}/to_install)
configure_file(cmake/tschedConfig.cmake.in ${made}/tschedConfig.cmake @ONLY)
write_basic_package_version_file(${made}/tschedConfigVersion.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/tsched TYPE INCLUDE)
install(FILES ${made}/tschedConfig.cmake ${made}/tschedConfigVersion.cmake cmake/Targets.cmake cmake/Dependencies.cmake
        DESTINATION ${package_folder})
install(FILES LICENSE README.md ARCHITECTURE.md CHANGELOG.md CONTRIBUTING.md
        DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tsched)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tsched)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
set(CMAKE_SKIP_PACKAGE_ALL_DEPENDENCY ON)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME tsched-${PROJECT_VERSION})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_VENDOR "The tsched authors")
set(CPACK_PACKAGE_CONTACT "The tsched authors")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git(/|$)" "^${PROJECT_SOURCE_DIR}/build[^/]*/" "^${PROJECT_BINARY_DIR}/")

set(CPACK_DEBIAN_PACKAGE_NAME libtsched-dev)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE all)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Plans the fusion, recomputation, streams and memory of a graph of typed ops,
and replays it as one CUDA graph. Without CUDA, the same plans run on the host.")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "librange-v3-dev, nlohmann-json3-dev")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "g++ (>= 4:12), cmake (>= 3.25), libopenblas-dev, libzip-dev, pkgconf")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cuda-toolkit-13-0, libcudnn9-dev-cuda-13, libnccl-dev, libopenmpi-dev, openmpi-bin")
include(CPack)

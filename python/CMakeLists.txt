# The Python package. pip builds it through pyproject.toml. In tsched's own build, the target tsched-python makes
# python/ of the build folder a place to import it from.

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT nanobind_ROOT)
  set(lack "The Python package needs Python 3.10 or later with its headers (apt install python3-dev), and nanobind \
(pip install nanobind).")
  if(SKBUILD)
    message(FATAL_ERROR "${lack}")
  endif()
  message(STATUS "tsched: ${lack}")
  return()
endif()

# nanobind's own sources are not written to our warnings.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)

# Makes the module tsched.<variant>._native, from which _core.py chooses. The other arguments are further sources.
function(tsched_add_extension variant)
  set(target tsched-python${variant})
  nanobind_add_module(${target} NOMINSIZE NB_SUPPRESS_WARNINGS ${sources} ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP bindings)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tsched/${variant})
  target_compile_options(${target} PRIVATE ${warnings} $<$<BOOL:${TSCHED_QUICK_BUILD}>:-O0>)
  target_compile_definitions(${target} PRIVATE TSCHED_PRECOMPILED)
  # Not tsched::precompiled itself, which would bring all of CUDA's libraries to either variant.
  target_link_libraries(${target} PRIVATE tsched_headers $<TARGET_FILE:tsched_precompiled>
                                          $<TARGET_NAME_IF_EXISTS:tsched_cblas>)
  add_dependencies(${target} tsched_precompiled)
  # PyTorch exports a BLAS of its own, which must not be mixed with ours.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  set(extension ${target} PARENT_SCOPE)
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION tsched/${variant})
  endif()
endfunction()

if(TARGET tsched_cuda)
  tsched_add_extension(_cuda)
  get_target_property(folders tsched_cuda INTERFACE_INCLUDE_DIRECTORIES)
  target_include_directories(tsched-python_cuda SYSTEM PRIVATE ${folders})
  if(SKBUILD)
    # Without NVRTC's builtins, whose name has the toolkit's minor version: PyTorch brings those of its own NVRTC.
    foreach(library cudart cudnn cublasLt nvrtc)
      target_link_libraries(tsched-python_cuda PRIVATE ${TSCHED_${library}_LIBRARY})
    endforeach()
    set_target_properties(tsched-python_cuda PROPERTIES INSTALL_RPATH
                          "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cudnn/lib;$ORIGIN/../../nvidia/nccl/lib")
  else()
    target_link_libraries(tsched-python_cuda PRIVATE tsched_cuda)
  endif()
  if(NOT TARGET tsched_nccl)
    tsched_find_nccl()
  endif()
  if(TARGET tsched_nccl)
    target_link_libraries(tsched-python_cuda PRIVATE tsched_nccl)
  else()
    target_compile_definitions(tsched-python_cuda PRIVATE TSCHED_NO_NCCL)
  endif()
endif()

# A wheel must also load where there are no CUDA libraries. Only two of the library's folders call them from outside
# cuda/, so those are built again, and stand in for the archive's.
if(SKBUILD OR NOT TARGET tsched_cuda)
  if(TARGET tsched_cuda)
    set(parts ${PROJECT_BINARY_DIR}/tsched_parts/compile.cpp ${PROJECT_BINARY_DIR}/tsched_parts/dist.cpp)
  endif()
  tsched_add_extension(_host ${parts})
  target_compile_definitions(tsched-python_host PRIVATE TSCHED_NO_CUDA)
endif()

if(NOT SKBUILD)
  set(metadata tsched-${PROJECT_VERSION}.dist-info)
  file(CONFIGURE OUTPUT ${metadata}/METADATA CONTENT "Metadata-Version: 2.1\nName: tsched\nVersion: ${PROJECT_VERSION}\n")
  file(CONFIGURE OUTPUT ${metadata}/entry_points.txt CONTENT "[torch_dynamo_backends]\ntsched = tsched._backend:backend
[torch.backends]\ntsched = _tsched_accelerate:install\n")
  add_custom_target(tsched-python ALL
                    ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/tsched ${CMAKE_CURRENT_BINARY_DIR}/tsched
                    COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/_tsched_accelerate
                            ${CMAKE_CURRENT_BINARY_DIR}/_tsched_accelerate)
  add_dependencies(tsched-python ${extension})
  set_target_properties(tsched-python PROPERTIES INTERPRETER ${Python_EXECUTABLE})
endif()

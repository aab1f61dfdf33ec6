# The headers in support/.
add_library(tsched_example_support INTERFACE)
target_include_directories(tsched_example_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tsched_example_support INTERFACE ZLIB::ZLIB)

# some_name.cpp becomes some-name.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  string(REPLACE _ - name ${name})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tsched::precompiled tsched_example_support)
endforeach()

tsched_add_cuda_program(custom-op custom_op.cu ON_HOST)
find_library(TSCHED_cufft_LIBRARY cufft HINTS ${TSCHED_CUDA_LIBRARY_DIR})
if(TSCHED_cufft_LIBRARY)
  tsched_add_cuda_program(pipeline pipeline.cu)
endif()
if(TARGET pipeline)
  target_link_libraries(pipeline PRIVATE ${TSCHED_cufft_LIBRARY})
endif()

# These check their own results.
foreach(name custom-op split-step custom-pass pipeline)
  if(TARGET ${name})
    add_test(NAME examples/${name} COMMAND ${name})
    set_tests_properties(examples/${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endforeach()

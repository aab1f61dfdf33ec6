# NVRTC builds the kernels when the program runs, from the source tree.
if(NOT TARGET tsched_cuda)
  return()
endif()

add_executable(tsched-product product/main.cpp)
target_link_libraries(tsched-product PRIVATE tsched_cuda Threads::Threads)
target_compile_definitions(tsched-product PRIVATE TSCHED_DEVICE_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}/product/device")

# Every form in one tiling. This needs no GPU.
add_test(NAME prototypes/product-compiles COMMAND tsched-product compile 128x128-pingpong-s6-c2)
add_test(NAME prototypes/product-is-right COMMAND tsched-product check)
set_tests_properties(prototypes/product-is-right PROPERTIES SKIP_RETURN_CODE 77)

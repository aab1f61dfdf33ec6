# NAME.cpp becomes tsched-NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(tsched-${name} ${source})
  target_link_libraries(tsched-${name} PRIVATE tsched::tsched)
endforeach()

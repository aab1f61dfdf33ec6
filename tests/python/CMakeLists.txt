# Each file is one test of CTest, since importing PyTorch takes seconds. scripts/test counts the cases in pytest's reports.

set(python false)
if(TARGET tsched-python)
  get_target_property(python tsched-python INTERPRETER)
endif()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  add_test(NAME python/${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${python} ${file} --junit-xml=${PROJECT_BINARY_DIR}/pytest/${name}.xml)
  set_tests_properties(python/${name} PROPERTIES SKIP_RETURN_CODE 77 COST 50 ENVIRONMENT_MODIFICATION
    "PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python;OMP_NUM_THREADS=set:1")
endforeach()

# Read by CTest as it starts, because whether a case is skipped depends on the machine that runs it.

# tests/main.cpp prints one call for each case.
function(doctest_case number skipped name)
  if(skipped)
    add_test("${prefix}${name}" echo "tsched skips this case here")
    set_tests_properties("${prefix}${name}" PROPERTIES SKIP_REGULAR_EXPRESSION "tsched skips this case here")
  else()
    add_test("${prefix}${name}" ${command} --no-skip --first=${number} --last=${number})
  endif()
endfunction()

function(add_doctest_cases prefix command)
  execute_process(COMMAND ${command} --no-skip --list-test-cases --reporters=ctest
                  OUTPUT_VARIABLE calls RESULT_VARIABLE failed)
  if(failed OR NOT calls)
    add_test("${prefix}the test cases can be listed" false)
  else()
    cmake_language(EVAL CODE "${calls}")
  endif()
endfunction()

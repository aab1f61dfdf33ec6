set(TSCHED_SUITES core algo io formula graph ops aten nn state extend passes autodiff backend report dist runtime compile cuda
    CACHE STRING "The folders of tests/ to build into tsched-tests")

add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O1> -UNDEBUG)

add_library(tsched_test_main STATIC main.cpp)
target_link_libraries(tsched_test_main PUBLIC tsched_doctest)
target_include_directories(tsched_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(tsched_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# Every translation unit that calls ts::compile builds the whole planner, so the suites are joined into two.
set(all_sources "")
foreach(suite IN LISTS TSCHED_SUITES)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  if(suite MATCHES "^(core|algo|io)$")
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP parts)
  else()
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP programs)
  endif()
  list(APPEND all_sources ${sources})
endforeach()

# A doctest executable, each of whose cases is one test of CTest.
function(tsched_add_tests target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PREFIX" "SOURCES;LAUNCHER;FILTER")
  add_executable(${target} ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE tsched_test_main tsched_example_support)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}-cases.cmake)
  file(GENERATE OUTPUT ${script} CONTENT "
    include([[${PROJECT_SOURCE_DIR}/cmake/DoctestCases.cmake]])
    add_doctest_cases([[${arg_PREFIX}]] [[${arg_LAUNCHER};$<TARGET_FILE:${target}>;${arg_FILTER}]])\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()

# `suites` is a pattern for the folders to build. The remaining arguments are for the compiler.
function(tsched_add_sanitized_tests name sanitizers suites)
  # GCC's sanitizer runtimes crash at start on kernels that randomize many address bits.
  execute_process(COMMAND setarch -R true RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
  if(NOT refused)
    set(launcher setarch -R)
  endif()
  list(FILTER all_sources INCLUDE REGEX "/(${suites})/[^/]*$")

  set(target tsched-tests-${name})
  tsched_add_tests(${target} PREFIX ${name}/ SOURCES ${all_sources} LAUNCHER ${launcher} FILTER --test-suite-exclude=gpu)
  target_link_libraries(${target} PRIVATE tsched_headers)
  target_compile_definitions(${target} PRIVATE TSCHED_NO_CUDA _GLIBCXX_ASSERTIONS)
  # Instrumentation makes GCC see uninitialized values that are not there.
  target_compile_options(${target} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all -g1 ${ARGN}
                                           $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  target_link_options(${target} PRIVATE -fsanitize=${sanitizers})
  # One command for each file, so that clang-tidy reads it once.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

if(all_sources)
  tsched_add_tests(tsched-tests SOURCES ${all_sources})
  target_link_libraries(tsched-tests PRIVATE tsched::tsched)
endif()
if(all_sources AND TSCHED_QUICK_BUILD)
  # The linker keeps the first copy of an inline function, so the tests still run the optimized planner.
  target_sources(tsched-tests PRIVATE $<TARGET_OBJECTS:tsched_precompiled>)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/tsched-tests.dir/Unity/unity_programs_cxx.cxx
                              PROPERTIES COMPILE_OPTIONS -O0)
endif()

if(all_sources AND TSCHED_SANITIZERS)
  list(JOIN TSCHED_SUITES | all_but_cuda)
  string(REPLACE |cuda "" all_but_cuda "${all_but_cuda}")
  # The random programs run the ops on several threads too. TSan cannot follow OpenBLAS's, so it does without.
  tsched_add_sanitized_tests(tsan thread "io|nn|state|extend|passes|autodiff|report|dist|runtime|compile")
  # -Og compiles sooner. TSan stays at -O1, since it instruments every call that is not inlined.
  tsched_add_sanitized_tests(asan address,undefined "${all_but_cuda}" -Og
                             $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  if(TARGET tsched_cblas)
    target_link_libraries(tsched-tests-asan PRIVATE tsched_cblas)
  endif()
endif()

# These need libzip, and link the precompiled library as users do.
if(TARGET tsched::pytorch)
  file(GLOB sources CONFIGURE_DEPENDS pytorch/*.cpp)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP pytorch)
  tsched_add_tests(tsched-tests-pytorch SOURCES ${sources})
  target_compile_options(tsched-tests-pytorch PRIVATE $<$<BOOL:${TSCHED_QUICK_BUILD}>:-O0>)
  target_link_libraries(tsched-tests-pytorch PRIVATE tsched::precompiled tsched::pytorch)
endif()

# Real processes. The cases on a GPU share the one that there is.
find_program(TSCHED_MPIRUN mpirun)
if(TARGET tsched::distributed AND TSCHED_MPIRUN)
  add_executable(tsched-ranks ranks/main.cpp)
  target_include_directories(tsched-ranks PRIVATE .)
  target_compile_options(tsched-ranks PRIVATE $<$<BOOL:${TSCHED_QUICK_BUILD}>:-O0>)
  target_link_libraries(tsched-ranks PRIVATE tsched::precompiled tsched::distributed)

  # mpirun must exit with `status`, and `ending` must have been printed `times` times.
  function(tsched_add_ranks_tests)
    cmake_parse_arguments(PARSE_ARGV 0 arg "" "STATUS;TIMES;ENDING" "CASES;DEVICES")
    foreach(case IN LISTS arg_CASES)
      foreach(device IN LISTS arg_DEVICES)
        add_test(NAME ranks/${case}/${device}
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ranks/expect.sh ${arg_STATUS} ${arg_TIMES} ${arg_ENDING}
                         ${TSCHED_MPIRUN} -n 2 $<TARGET_FILE:tsched-ranks> ${case} ${device})
        set_tests_properties(ranks/${case}/${device} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 100 PROCESSORS 2
          ENVIRONMENT "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_rmaps_base_oversubscribe=1")
      endforeach()
    endforeach()
  endfunction()

  set(holds STATUS 0 TIMES 2 ENDING "the case holds")
  tsched_add_ranks_tests(${holds} DEVICES host cuda CASES cases large plain both-new one-cached both-cached accumulated)
  tsched_add_ranks_tests(${holds} DEVICES host CASES sums late)
  tsched_add_ranks_tests(${holds} DEVICES cuda CASES own nonblocking order)
  tsched_add_ranks_tests(STATUS 1 TIMES 1 ENDING "rank 0 has lost the other ranks" DEVICES host cuda CASES stops)
  tsched_add_ranks_tests(STATUS 1 TIMES 1 ENDING "thrown on purpose" DEVICES host cuda CASES dropped)
endif()

# A test that calls a compiler itself. Search paths travel in the environment, so the command is the one a user types.
function(tsched_add_compiler_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NEEDS_NVCC" "" "COMMAND")
  if(arg_NEEDS_NVCC AND NOT (TARGET tsched_cuda AND TSCHED_NVCC))
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "needs nvcc and cuDNN")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION needs)
    return()
  endif()
  set(environment "CPATH=path_list_append:$<JOIN:$<TARGET_PROPERTY:tsched::tsched,INTERFACE_INCLUDE_DIRECTORIES>,:>")
  if(arg_NEEDS_NVCC)
    foreach(library cudnn nvrtc)
      cmake_path(GET TSCHED_${library}_LIBRARY PARENT_PATH folder)
      list(APPEND environment LIBRARY_PATH=path_list_append:${folder} LD_LIBRARY_PATH=path_list_append:${folder})
    endforeach()
  endif()
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION "${environment}" COST 100)
endfunction()

file(GLOB mistakes CONFIGURE_DEPENDS compile_fail/*.cpp)
foreach(source IN LISTS mistakes)
  cmake_path(GET source STEM name)
  set(expect ${CMAKE_CURRENT_SOURCE_DIR}/expect_errors.sh ${source})
  set(flags -std=c++20 -DTSCHED_PRECOMPILED)
  tsched_add_compiler_test(compile_fail/${name}/c++
                           COMMAND ${expect} ${CMAKE_CXX_COMPILER} ${flags} -DTSCHED_NO_CUDA -fsyntax-only)
  tsched_add_compiler_test(compile_fail/${name}/nvcc NEEDS_NVCC COMMAND ${expect} ${TSCHED_NVCC} ${flags} -x cu -c)
endforeach()

tsched_add_compiler_test(link/nvcc NEEDS_NVCC COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/link_without_cmake.sh ${TSCHED_NVCC})

add_test(NAME headers/layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers/layers.sh ${PROJECT_SOURCE_DIR})
find_program(TSCHED_CLANG clang++-19)
set(widest $<IF:$<TARGET_EXISTS:tsched::distributed>,tsched::distributed,tsched::tsched>)
set(definitions $<TARGET_PROPERTY:${widest},INTERFACE_COMPILE_DEFINITIONS>)
add_test(NAME headers/alone COMMAND_EXPAND_LISTS
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers/alone.sh ${PROJECT_SOURCE_DIR}/include ${TSCHED_CLANG}
                 "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},;-D>>"
                 "-idirafter$<JOIN:$<TARGET_PROPERTY:${widest},INTERFACE_INCLUDE_DIRECTORIES>,;-idirafter>")
add_test(NAME headers/faults-are-found
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers/faults_are_found.sh ${TSCHED_CLANG})
set_tests_properties(headers/alone headers/faults-are-found PROPERTIES SKIP_RETURN_CODE 77)

# The manual includes <tsched/mpi.hpp> and <tsched/pytorch.hpp>.
if(TARGET tsched::distributed AND TARGET tsched::pytorch)
  add_test(NAME docs/snippets COMMAND_EXPAND_LISTS
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs/compile_snippets.sh ${CMAKE_CXX_COMPILER} -fsyntax-only -pedantic-errors
                   "-D$<JOIN:${definitions},;-D>"
                   "-idirafter$<JOIN:$<TARGET_PROPERTY:${widest},INTERFACE_INCLUDE_DIRECTORIES>,;-idirafter>")
else()
  add_test(NAME docs/snippets COMMAND ${CMAKE_COMMAND} -E echo "needs MPI and libzip")
  set_tests_properties(docs/snippets PROPERTIES SKIP_REGULAR_EXPRESSION needs)
endif()

file(STRINGS ${PROJECT_SOURCE_DIR}/include/tsched/core/version.hpp macros REGEX "^#define")
string(REGEX MATCHALL "[0-9]+" numbers "${macros}")
list(JOIN numbers . version)
if(NOT version STREQUAL PROJECT_VERSION)
  message(FATAL_ERROR "core/version.hpp says ${version}, and the project is ${PROJECT_VERSION}")
endif()

foreach(case packages finding consumer)
  add_test(NAME install/${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/cases.sh ${case})
  set_tests_properties(install/${case} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT_MODIFICATION
    "CXX=set:${CMAKE_CXX_COMPILER};CMAKE_INCLUDE_PATH=path_list_append:${TSCHED_range-v3_INCLUDE_DIR}:${TSCHED_nlohmann_json_INCLUDE_DIR}")
endforeach()

# The longest start first.
set_tests_properties(link/nvcc headers/alone install/consumer PROPERTIES COST 200)

find_package(Catch2 REQUIRED)

# So that no core is idle at the end. CTest orders the others by their last times.
set(longest_first system_guest system_faults_guest rdma_guest_test system_cgroup_guest system_compat
                  bench_harness system_budget system_real_programs system_cores system_sections)
# An emulated CPU spins while the other waits for a core, which more than doubles a guest's work.
# So these run one at a time, with priority. That holds only within a session, and most suites start
# their own, so on two cores they also leave room for just one other suite.
set(two_cpu_guests system_guest system_faults_guest rdma_guest_test)
set(pytest /usr/bin/python3 -B -m pytest -q -ra -p no:cacheprovider)

# far_suite(NAME COMMAND...) registers a command with CTest. One with "guest" in its name boots the
# emulated guest itself.
function(far_suite name)
  set(suite ${PROJECT_SOURCE_DIR}/scripts/suite ${name} ${ARGN})
  if(name IN_LIST two_cpu_guests)
    add_test(NAME ${name} COMMAND nice -n -10 ${suite})
    set_tests_properties(${name} PROPERTIES RESOURCE_LOCK two_cpu_guest PROCESSORS 2)
  else()
    add_test(NAME ${name} COMMAND ${suite})
  endif()
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  list(FIND longest_first ${name} rank)
  if(rank GREATER -1)
    math(EXPR cost "10000 - ${rank}")
    set_tests_properties(${name} PROPERTIES COST ${cost})
  endif()
  if(name MATCHES "guest")
    set_tests_properties(${name} PROPERTIES LABELS guest)
  endif()
endfunction()

# far_test(NAME SOURCES ... USES ...) builds bin/NAME and registers it with CTest.
function(far_test name)
  far_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain)
  # Test code compiles several times faster without optimisation.
  target_compile_options(${name} PRIVATE -O0)
  far_suite(${name} $<TARGET_FILE:${name}>)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# The transport's and the store's tests again, with Soft-RoCE, and the tests that only RDMA has.
far_suite(rdma_guest_test
  ${PROJECT_SOURCE_DIR}/scripts/in-guest --repeatable env FAR_TEST_RDMA_ADDRESS=192.0.2.1
  sh -c [["$1" "$2" && "$3" "$2"]] sh $<TARGET_FILE:transport_test> "~[.],[rdma]"
  $<TARGET_FILE:store_real_test>)
set_tests_properties(rdma_guest_test PROPERTIES WORKING_DIRECTORY ${PROJECT_BINARY_DIR})

if(FAR_SANITIZE MATCHES "address")
  target_sources(fard PRIVATE support/leak_check.cpp)
  target_link_options(fard PRIVATE -Wl,--wrap=_Exit)
endif()

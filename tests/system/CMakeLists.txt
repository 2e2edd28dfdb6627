# Each file is one CTest test. Those with "guest" in their names boot the emulated guest themselves.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  string(REPLACE "test_" "system_" name ${name})
  add_test(NAME ${name} COMMAND /usr/bin/python3 -B -m pytest -q -ra -p no:cacheprovider ${file}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT FAR_BUILD=${PROJECT_BINARY_DIR})
  if(name MATCHES "guest")
    set_tests_properties(${name} PROPERTIES LABELS guest)
  endif()
endforeach()

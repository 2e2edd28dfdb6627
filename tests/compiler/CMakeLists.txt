far_test(line_table_test SOURCES line_table_test.cpp USES far_base)

if(NOT TARGET far_compiler_plugin)
  return()
endif()

# Each file is one CTest test.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "compiler_" name ${name})
  far_suite(${name} ${pytest} ${file})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT FAR_BUILD=${PROJECT_BINARY_DIR}
                                          WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

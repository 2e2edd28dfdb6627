far_suite(python_environments ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_environments.py)
far_suite(python_install ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_install.py)
set_tests_properties(python_environments python_install PROPERTIES
  ENVIRONMENT "FAR_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/bench")

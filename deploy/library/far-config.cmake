# find_package(far) gives the target far::far.
if(NOT TARGET far::far)
  get_filename_component(_far_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_far_prefix "${_far_prefix}/../../.." ABSOLUTE)
  add_library(far::far SHARED IMPORTED)
  set_target_properties(
    far::far PROPERTIES IMPORTED_LOCATION "${_far_prefix}/lib/libfar.so" IMPORTED_SONAME libfar.so
                        INTERFACE_INCLUDE_DIRECTORIES "${_far_prefix}/include")
  unset(_far_prefix)
endif()

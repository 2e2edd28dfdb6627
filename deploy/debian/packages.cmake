set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The far maintainers" CACHE STRING "The packages' Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Far memory for unmodified Linux programs")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
# So that units and man pages see the prefix that the package will have, not a staging folder.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL libfar far memnode)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# Gives a component that has a service its maintainer scripts.
function(far_service_package component unit config group)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${component})
  foreach(script postinst prerm postrm)
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${script}.in ${folder}/${script} @ONLY)
    list(APPEND files ${folder}/${script})
  endforeach()
  file(CONFIGURE OUTPUT ${folder}/conffiles CONTENT "/etc/far/${config}\n")
  set(CPACK_DEBIAN_${component}_PACKAGE_CONTROL_EXTRA ${files} ${folder}/conffiles PARENT_SCOPE)
  set(CPACK_DEBIAN_${component}_PACKAGE_RECOMMENDS ibverbs-providers PARENT_SCOPE)
endfunction()

set(CPACK_DEBIAN_LIBFAR_PACKAGE_NAME libfar)
set(CPACK_DEBIAN_LIBFAR_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBFAR_DESCRIPTION "The library that a program preloads or links, and its header.")

set(CPACK_DEBIAN_MEMNODE_PACKAGE_NAME far-memnode)
set(CPACK_DEBIAN_MEMNODE_DESCRIPTION "The server that lends a machine's memory.")
far_service_package(MEMNODE far-memnode.service memnode.conf "")

set(CPACK_DEBIAN_FAR_PACKAGE_NAME far)
set(CPACK_DEBIAN_FAR_DESCRIPTION "The far command, and the daemon for a host that runs programs.")
# `far run` starts a private node for a trial, or to spill to disk.
set(CPACK_DEBIAN_FAR_PACKAGE_DEPENDS
    "libfar (= ${PROJECT_VERSION}), far-memnode (= ${PROJECT_VERSION}), passwd")
far_service_package(FAR fard.service fard.conf far)

if(TARGET far-cc)
  list(APPEND CPACK_COMPONENTS_ALL compiler)
  set(CPACK_DEBIAN_COMPILER_PACKAGE_NAME far-cc)
  set(CPACK_DEBIAN_COMPILER_PACKAGE_SECTION devel)
  set(CPACK_DEBIAN_COMPILER_DESCRIPTION "C and C++ compilers that suit loops to far memory.")
  set(CPACK_DEBIAN_COMPILER_PACKAGE_DEPENDS clang-19)
  set(CPACK_DEBIAN_COMPILER_PACKAGE_SUGGESTS far)
endif()

include(CPack)

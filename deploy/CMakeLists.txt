# What `cmake --install` lays down, in components that each become a .deb package.
# The folders are fixed, because `far run` finds the rest from its own place.

install(TARGETS far_preload LIBRARY DESTINATION lib COMPONENT libfar)
include(library/install.cmake)
install(TARGETS far far-control far-tune fard far-runahead RUNTIME DESTINATION bin COMPONENT far)
install(TARGETS far-memnode far-offload RUNTIME DESTINATION bin COMPONENT memnode)

install(CODE "set(version ${PROJECT_VERSION})
              set(scratch \"${CMAKE_CURRENT_BINARY_DIR}\")
              set(programs \"${CMAKE_RUNTIME_OUTPUT_DIRECTORY}\")
              include(\"${CMAKE_CURRENT_SOURCE_DIR}/install_helpers.cmake\")" ALL_COMPONENTS)
install(CODE "far_install_unit(fard.service fard.conf)
              far_install_manual(far 1)
              far_install_manual(fard 8)" COMPONENT far)
install(CODE "far_install_unit(far-memnode.service memnode.conf)
              far_install_manual(far-memnode 8)" COMPONENT memnode)
install(FILES systemd/far.sysusers DESTINATION lib/sysusers.d RENAME far.conf COMPONENT far)

# Optional, since a plain scripts/build leaves it out even where there is LLVM.
if(TARGET far-cc)
  install(TARGETS far-cc far-c++ RUNTIME DESTINATION bin COMPONENT compiler OPTIONAL)
  install(TARGETS far_compiler_plugin LIBRARY DESTINATION lib/far COMPONENT compiler OPTIONAL)
  install(CODE "far_install_compiler_manual()" COMPONENT compiler)
endif()

set(completions share/bash-completion/completions)
install(FILES completion/far.bash DESTINATION ${completions} RENAME far COMPONENT far)
install(FILES completion/far.bash DESTINATION ${completions} RENAME fard COMPONENT far)
install(FILES completion/far.bash DESTINATION ${completions} RENAME far-memnode COMPONENT memnode)

# The dashboards and alerts are inside the chart, because Helm reads no other files.
install(DIRECTORY examples helm helm/far/grafana helm/far/prometheus DESTINATION share/far
        COMPONENT far)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION share/doc/far COMPONENT far)
install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md DESTINATION share/doc/far COMPONENT far)

include(debian/packages.cmake)

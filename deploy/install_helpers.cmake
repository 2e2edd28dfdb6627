# Runs during `cmake --install`, the first moment at which the prefix is known and the programs
# are built. The caller sets `version`, `scratch` and `programs`.

set(templates ${CMAKE_CURRENT_LIST_DIR})
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
set(config_dir ${prefix}/etc/far)
if(prefix MATCHES "^/usr(/local)?$")
  set(config_dir /etc/far)
endif()

# These are macros, because file(INSTALL) keeps the manifest in the caller's scope.

macro(far_install_unit unit config)
  file(READ ${templates}/systemd/${unit}.in text)
  string(CONFIGURE "${text}" text @ONLY)
  file(WRITE ${scratch}/${unit} "${text}")
  file(INSTALL ${scratch}/${unit} DESTINATION ${prefix}/lib/systemd/system)
  # An operator's settings outlast a new install.
  if(NOT EXISTS $ENV{DESTDIR}${config_dir}/${config})
    file(INSTALL ${templates}/systemd/${config} DESTINATION ${config_dir})
  endif()
endmacro()

function(far_help_as_roff result program)
  execute_process(COMMAND ${programs}/${program} ${ARGN} --help
                  COMMAND awk -f ${templates}/man/options.awk
                  OUTPUT_VARIABLE roff OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  # A heading starts a paragraph already.
  string(REGEX REPLACE "^\\.PP\n" "" roff "${roff}")
  set(${result} "${roff}" PARENT_SCOPE)
endfunction()

# Appends to `subcommands` a section for each of the command's own, and for theirs.
function(far_describe_subcommands program)
  execute_process(COMMAND ${programs}/${program} ${ARGN} --help
                  COMMAND sed -n "/^Subcommands:/,$s/^  \\([a-z-]\\+\\).*/\\1/p"
                  OUTPUT_VARIABLE names COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]+" names "${names}")
  foreach(name ${names})
    far_help_as_roff(roff ${program} ${ARGN} ${name})
    string(JOIN " " heading ${program} ${ARGN} ${name})
    string(APPEND subcommands ".SS ${heading}\n${roff}\n")
    far_describe_subcommands(${program} ${ARGN} ${name})
  endforeach()
  set(subcommands "${subcommands}" PARENT_SCOPE)
endfunction()

function(far_write_man_page program section)
  far_help_as_roff(options ${program})
  far_describe_subcommands(${program})
  string(STRIP "${subcommands}" subcommands)
  set(page ${program}.${section})
  configure_file(${templates}/man/${page}.in ${scratch}/${page} @ONLY)
endfunction()

macro(far_install_manual program section)
  far_write_man_page(${program} ${section})
  file(INSTALL ${scratch}/${program}.${section} DESTINATION ${prefix}/share/man/man${section})
endmacro()

# Written out, because far-cc's --help is Clang's.
macro(far_install_compiler_manual)
  if(EXISTS ${programs}/far-cc)
    configure_file(${templates}/man/far-cc.1.in ${scratch}/far-cc.1 @ONLY)
    file(INSTALL ${scratch}/far-cc.1 ${templates}/man/far-c++.1 DESTINATION ${prefix}/share/man/man1)
  endif()
endmacro()

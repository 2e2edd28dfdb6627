find_library(ZYDIS Zydis REQUIRED)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

far_library(far_explorer
  SOURCES code_cache.cpp explorer.cpp
          machine/arithmetic.cpp machine/execute.cpp machine/instruction.cpp machine/memory.cpp
          machine/translate.cpp machine/translate_integer.cpp machine/translate_vector.cpp
          machine/vectors.cpp
  USES far_shim_messages ${ZYDIS})

far_library(far_sandbox SOURCES sandbox.cpp USES far_base PkgConfig::SECCOMP)

far_program(far-runahead SOURCES interpreter.cpp main.cpp target.cpp USES far_explorer far_sandbox)
add_dependencies(fard far-runahead)

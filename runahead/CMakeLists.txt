find_library(ZYDIS Zydis REQUIRED)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET GLOBAL libseccomp)

far_library(far_explorer
  SOURCES code_cache.cpp explorer.cpp shortcuts.cpp trials.cpp walker.cpp
          machine/arithmetic.cpp machine/execute.cpp machine/instruction.cpp machine/memory.cpp
          machine/translate.cpp machine/translate_integer.cpp machine/translate_rules.cpp
          machine/translate_shuffles.cpp machine/translate_vector.cpp
          machine/rare_steps.cpp machine/vectors.cpp
  USES far_shim_messages ${ZYDIS})
# A value's two words are written one by one, and reading them as one would stall each step.
set_source_files_properties(machine/execute.cpp PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)

far_library(far_sandbox SOURCES sandbox.cpp USES far_base PkgConfig::SECCOMP)

far_library(far_runahead_target SOURCES target.cpp USES far_base)

far_program(far-runahead SOURCES interpreter.cpp main.cpp
            USES far_explorer far_runahead_target far_sandbox)
add_dependencies(fard far-runahead)

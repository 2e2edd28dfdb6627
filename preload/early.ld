/* Has the loader call restart.cpp after it has relocated the data, and before it looks for room for
   the thread-local storage. */
SECTIONS { .rela.early : { *(.rela.ifunc) } } INSERT BEFORE .rela.got;

/* libgcc's constructor would ask the CPU what it is in every small program, which is slow in a
   virtual machine. digest_functions() asks when it needs to. */
SECTIONS { /DISCARD/ : { *libgcc.a:cpuinfo.o(.init_array*) } } INSERT BEFORE .init_array;

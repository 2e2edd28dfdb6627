/* Has the loader call restart.cpp after it has relocated the data, and before it looks for room for
   the thread-local storage. */
SECTIONS { .rela.early : { *(.rela.ifunc) } } INSERT BEFORE .rela.got;

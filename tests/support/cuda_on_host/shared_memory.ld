/* The kernels' shared memory is their static variables. This puts them side by side. */
SECTIONS {
  .shared_memory (NOLOAD) : ALIGN(64) {
    HIDDEN(shared_memory_begin = .);
    *(.bss._ZZN7roipool4cuda*)
    . = ALIGN(64);
    HIDDEN(shared_memory_end = .);
    ASSERT(shared_memory_end > shared_memory_begin, "no shared memory was found");
  }
}
INSERT BEFORE .bss;

#pragma once

/// The evictor adopts no mapping that has MADV_NOHUGEPAGE, as glibc's stacks and the shim's do.
namespace far::shim::own_memory {

/// Call it on the first thread, whose record the kernel writes to as it ends.
void note_first_thread();
/// Gives that advice to the rest of what must never be far: that record, and the variables that the
/// evictor reads. The kernel may have merged them with a large mapping. Returns false if it cannot.
bool set_aside();

}  // namespace far::shim::own_memory

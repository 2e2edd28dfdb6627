#include "preload/attach/compiled_notes.h"

#include <link.h>

#include "proto/compiled_loops.h"

namespace far::shim::compiled_notes {
namespace {

using far::loops::Note;

constinit WantedLines wanted;

void read_segment(std::span<const std::byte> rest, std::size_t alignment) {
  const auto padded = [&](std::size_t size) { return (size + alignment - 1) & -alignment; };
  for (const Note ours; rest.size() >= sizeof(Note);) {
    Note note;
    std::memcpy(&note, rest.data(), sizeof note);
    if (std::memcmp(&note, &ours, offsetof(Note, line)) == 0) {
      wanted = {wanted.size == 0 ? note.line : std::min(wanted.size, note.line),
                std::max(wanted.ways, note.ways)};
    }
    const std::size_t size = padded(padded(offsetof(Note, name) + note.name_size) + note.body_size);
    rest = rest.subspan(std::min(size, rest.size()));
  }
}

int read_module(dl_phdr_info* module, std::size_t, void*) {
  const std::span segments(module->dlpi_phdr, module->dlpi_phnum);
  for (const auto& notes : segments) {
    // A tool that rewrites programs may have left them out of every mapping.
    const auto holds_notes = [&](const auto& any) {
      return any.p_type == PT_LOAD && any.p_vaddr <= notes.p_vaddr &&
             notes.p_vaddr + notes.p_memsz <= any.p_vaddr + any.p_memsz;
    };
    if (notes.p_type != PT_NOTE || std::ranges::none_of(segments, holds_notes)) continue;
    read_segment({reinterpret_cast<std::byte*>(module->dlpi_addr + notes.p_vaddr), notes.p_memsz},
                 notes.p_align == 8 ? 8 : 4);
  }
  return 0;
}

}  // namespace

void read() { ::dl_iterate_phdr(read_module, nullptr); }

WantedLines wanted_lines() { return wanted; }

}  // namespace far::shim::compiled_notes

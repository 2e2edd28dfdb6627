#include "preload/report.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/fd.h"
#include "base/limit_note.h"
#include "preload/thread_role.h"

namespace far::shim {

MessageBuffer& MessageBuffer::add(std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    for (const char letter : part) {
      // Paths and names come from users, and must not be able to forge a line.
      const bool control = static_cast<unsigned char>(letter) < ' ' || letter == '\x7f';
      if (size_ < sizeof letters_) letters_[size_++] = control ? '?' : letter;
    }
  }
  return *this;
}

void report(std::initializer_list<std::string_view> parts) {
  MessageBuffer line;
  line.add({"far: "}).add(parts);
  std::array<char, sizeof line + 1> text{};
  std::memcpy(text.data(), line.view().data(), line.view().size());
  text[line.view().size()] = '\n';

  Fd borrowed;
  if (has_own_descriptors) {
    const Fd self(::syscall(SYS_pidfd_open, ::getpid(), 0));
    borrowed = Fd(::syscall(SYS_pidfd_getfd, self.get(), STDERR_FILENO, 0));
  }
  ::syscall(SYS_write, has_own_descriptors ? borrowed.get() : STDERR_FILENO, text.data(),
            line.view().size() + 1);
}

ErrorText::ErrorText(int code) {
  const char* text = ::strerrordesc_np(code);
  std::snprintf(letters_, sizeof letters_, "%s%s", text == nullptr ? "unknown error" : text,
                LimitNote(code).view().data());
}

}  // namespace far::shim

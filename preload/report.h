#pragma once

#include <initializer_list>
#include <string_view>

namespace far::shim {

/// A line of text that is built without allocating. What does not fit is cut off.
class MessageBuffer {
 public:
  MessageBuffer& add(std::initializer_list<std::string_view> parts);
  std::string_view view() const { return {letters_, size_}; }
  bool empty() const { return size_ == 0; }

 private:
  char letters_[1536]{};
  std::size_t size_ = 0;
};

/// Prints "far: " and one line on the program's standard error, from any thread.
void report(std::initializer_list<std::string_view> parts);

/// An error's text, with any limit behind it. It is for passing straight to a call.
class ErrorText {
 public:
  explicit ErrorText(int code);
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator std::string_view() const { return letters_; }

 private:
  char letters_[256]{};
};

inline ErrorText describe_errno(int code) { return ErrorText(code); }

}  // namespace far::shim

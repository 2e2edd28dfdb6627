#pragma once

#include <initializer_list>
#include <string_view>

namespace far::shim {

/// A line of text that is built without allocating. What does not fit is cut off.
class Sentence {
 public:
  Sentence& add(std::initializer_list<std::string_view> parts);
  std::string_view view() const { return {letters_, size_}; }
  bool empty() const { return size_ == 0; }

 private:
  char letters_[1536]{};
  std::size_t size_ = 0;
};

/// Prints "far: " and one line on the program's standard error, from any thread.
void report(std::initializer_list<std::string_view> parts);

std::string_view describe_errno(int code);

}  // namespace far::shim

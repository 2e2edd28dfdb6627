#pragma once

#include <termios.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace far {

/// Takes over the terminal on standard output, and gives it back as it was.
class FullScreen {
 public:
  struct Size {
    std::size_t rows = 24;
    std::size_t columns = 80;
  };

  FullScreen();
  FullScreen(FullScreen&&) = delete;
  ~FullScreen();

  static Size size();
  /// The lines must fit.
  static void draw(const std::vector<std::string>& lines);
  /// Readable when a key has been pressed; -1 if the input is not a terminal.
  int keyboard() const;
  /// Reads a key, and says whether it is q, or the terminal has gone.
  bool asks_to_quit() const;

 private:
  std::optional<termios> earlier_;
};

}  // namespace far

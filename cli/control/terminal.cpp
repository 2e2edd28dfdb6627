#include "cli/control/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace far {
namespace {

constexpr const char* kOtherScreenWithoutCursor = "\033[?1049h\033[?25l";
constexpr const char* kUsualScreenWithCursor = "\033[?25h\033[?1049l";
constexpr const char* kHome = "\033[H";
constexpr const char* kEraseLine = "\033[2K";

void show(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

FullScreen::FullScreen() {
  if (termios modes{}; ::tcgetattr(STDIN_FILENO, &modes) == 0) {
    earlier_ = modes;
    modes.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    modes.c_cc[VMIN] = 0;
    modes.c_cc[VTIME] = 0;
    // Either key would hand the shell a terminal in this state.
    modes.c_cc[VSUSP] = modes.c_cc[VQUIT] = _POSIX_VDISABLE;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  }
  show(kOtherScreenWithoutCursor);
}

FullScreen::~FullScreen() {
  show(kUsualScreenWithCursor);
  if (earlier_) ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &*earlier_);
}

FullScreen::Size FullScreen::size() {
  winsize window{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) < 0 || window.ws_row == 0) return {};
  return {window.ws_row, window.ws_col};
}

void FullScreen::draw(const std::vector<std::string>& lines) {
  std::string frame = kHome;
  const std::size_t rows = size().rows;
  for (std::size_t row = 0; row < rows; ++row) {
    frame += row == 0 ? "" : "\n";
    frame += kEraseLine;
    if (row < lines.size()) frame += lines[row];
  }
  show(frame);
}

int FullScreen::keyboard() const { return earlier_ ? STDIN_FILENO : -1; }

bool FullScreen::asks_to_quit() const {
  char key = 0;
  return ::read(keyboard(), &key, 1) <= 0 || key == 'q' || key == 'Q';
}

}  // namespace far

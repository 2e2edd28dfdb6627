#include "preload/settings.h"

#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "base/size.h"
#include "base/words.h"
#include "preload/job_key.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void* __libc_stack_end;

namespace far::shim {
namespace {

constinit Settings current;

std::string_view variable(const char* name) {
  if (::getauxval(AT_SECURE) != 0) return "";
  // The first malloc can come before libc has set `environ`. It follows argc and argv on the stack.
  auto* start = static_cast<char**>(__libc_stack_end);
  char** entries =
      environ != nullptr ? environ : start + reinterpret_cast<std::uintptr_t>(*start) + 2;
  const std::size_t length = std::strlen(name);
  for (; *entries != nullptr; ++entries) {
    if (std::strncmp(*entries, name, length) == 0 && (*entries)[length] == '=') {
      return *entries + length + 1;
    }
  }
  return "";
}

void complain(const char* name, std::string_view problem) {
  if (current.mistake.empty()) current.mistake.add({name, "=", variable(name), " ", problem});
}

template <std::size_t Capacity>
void read_text(const char* name, Text<Capacity>& target, std::string_view fallback = "") {
  std::string_view text = variable(name);
  if (text.empty()) text = fallback;
  if (!text.empty() && !target.assign(text)) complain(name, "is too long");
}

Bytes read_size(const char* name, Bytes fallback) {
  if (variable(name).empty()) return fallback;
  const std::optional<Bytes> size = parse_size(variable(name));
  if (!size) complain(name, "is not a size such as 512M or 1.5G");
  return size.value_or(fallback);
}

Percentage read_stall(const char* name) {
  if (variable(name).empty()) return {};
  const std::optional<Percentage> share = parse_percentage(variable(name), kMostStall);
  if (!share) complain(name, "is not a percentage from 0 to 50");
  return share.value_or(Percentage{});
}

std::uint32_t read_number(const char* name, std::uint32_t number, std::uint32_t most,
                          std::string_view problem) {
  const std::string_view text = variable(name);
  if (text.empty()) return number;
  const std::optional<std::uint32_t> given = parse_number<std::uint32_t>(text);
  if (!given || *given > most) complain(name, problem);
  return given.value_or(number);
}

bool is_among(const char* name, std::initializer_list<const char*> words) {
  const std::string_view text = variable(name);
  return std::ranges::any_of(words, [&](std::string_view word) {
    return text.size() == word.size() && ::strncasecmp(text.data(), word.data(), word.size()) == 0;
  });
}

bool read_switch(const char* name) {
  if (is_among(name, {"", "0", "no", "false", "off"})) return false;
  if (!is_among(name, {"1", "yes", "true", "on"})) complain(name, "is neither 1 nor 0");
  return true;
}

bool read_is_off(const char* name) {
  if (!is_among(name, {"", "auto", "off"})) complain(name, "is neither auto nor off");
  return is_among(name, {"off"});
}

Settings::Loops read_loops(const char* name) {
  if (is_among(name, {"always"})) return Settings::Loops::always;
  if (is_among(name, {"off"})) return Settings::Loops::never;
  if (!is_among(name, {"", "auto"})) complain(name, "is not auto, always or off");
  return Settings::Loops::where_it_pays;
}

void read_config_path() {
  const std::string_view path = variable("FAR_CONFIG");
  if (path.empty()) return;
  current.config_name.assign(path);
  auto& letters = current.config_path.letters;
  std::size_t size = 0;
  if (path.front() != '/' && ::getcwd(letters.data(), letters.size() - 1) != nullptr) {
    size = std::string_view(letters.data()).size();
    letters[size++] = '/';
  }
  if (size + path.size() >= letters.size()) return complain("FAR_CONFIG", "is too long");
  std::ranges::copy(path, letters.begin() + size);
  current.config_path.size = static_cast<std::uint32_t>(size + path.size());
}

}  // namespace

void load_settings() {
  static constinit bool is_loaded = false;
  if (std::exchange(is_loaded, true)) return;
  constexpr std::uint32_t kDefaultWaitSeconds = 300;
  read_text("FAR_SOCKET", current.socket, kDefaultSocket);
  read_text("FAR_JOB", current.job);
  if (!job_key::inherit(variable("FAR_JOB_KEY"), current.job.size > 0)) {
    current.mistake.add({"FAR_JOB_KEY is not as far run set it; unset it"});
  }
  read_text("FAR_OWN_NODES", current.own_nodes);
  current.own_replicas = read_number("FAR_OWN_REPLICAS", 0, UINT16_MAX, "is not a whole number");
  current.own_encryption = read_number("FAR_OWN_ENCRYPTION", 0, 2, "is not 0, 1 or 2");
  read_config_path();
  read_text("FAR_CONTEXT_TABLE", current.context_table);
  current.local = read_size("FAR_LOCAL", Bytes{});
  if (current.local == Bytes{} && !variable("FAR_LOCAL").empty()) {
    complain("FAR_LOCAL", "leaves no memory; give at least 1M");
  }
  current.max_stall = read_stall("FAR_MAX_STALL");
  current.min_heap = read_size("FAR_MIN_HEAP", kDefaultMinHeap);
  current.wait_seconds =
      read_number("FAR_WAIT", kDefaultWaitSeconds, UINT32_MAX, "is not a number of seconds");
  current.priority = read_number("FAR_PRIORITY", kUnsetPriority, kHighestPriority,
                                 "is not a whole number from 0 to 7");
  current.required = read_switch("FAR_REQUIRE");
  current.declines_runahead = read_is_off("FAR_RUNAHEAD");
  current.loops = read_loops("FAR_LOOPS");
}

const Settings& settings() { return current; }

}  // namespace far::shim

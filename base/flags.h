#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "base/size.h"

namespace far {

/// The exit status for a wrong flag, variable or config.
inline constexpr int kUsageStatus = 2;

/// As --log-level spells it.
std::string_view log_level_name(log::Level level);

struct Flag {
  /// Such as "--local".
  std::string name;
  /// What --help calls its value, such as "FILE". Sizes, integers and choices have their own.
  std::string value;
  std::string help;
  /// An environment variable to read when the flag is absent; empty counts as unset.
  std::string variable;
  bool required = false;
};

/// The command line of a program or of one subcommand. Each target holds its default, and must
/// outlive parse().
class Flags {
 public:
  /// Takes one value as typed. Throws Error to refuse it; the flag's name is put in front.
  using Reader = std::function<void(const std::string&)>;

  Flags(const std::string& program, const std::string& description);
  ~Flags();

  void text(Flag flag, std::string& target);
  void size(Flag flag, Bytes& target);
  void size(Flag flag, std::optional<Bytes>& target);
  void percentage(Flag flag, Percentage& target, Percentage most);
  void integer(Flag flag, int& target, int least, int most);
  /// Ignores letter case, and stores the choice as it is spelt in `choices`.
  void choice(Flag flag, std::string& target, std::vector<std::string_view> choices);
  void boolean(Flag flag, bool& target);
  /// A boolean that calls `action` if it is true. That may throw Error to refuse it.
  void trigger(Flag flag, std::function<void()> action);
  void custom(Flag flag, Reader reader);
  template <typename Value, typename Read>
  void custom(Flag flag, Value& target, Read read) {
    custom(std::move(flag), [&target, read](const std::string& text) { target = read(text); });
  }
  /// May be repeated, and each value may hold several with commas between.
  void list(Flag flag, Reader reader);
  template <typename Value, typename Read>
  void list(Flag flag, std::vector<Value>& target, Read read) {
    list(std::move(flag), [&target, read](const auto& text) { target.push_back(read(text)); });
  }
  /// --log-level, which every daemon has.
  void log_level(log::Level& target);
  /// Takes all from the first word that is not a flag, or from after "--".
  void trailing_command(std::vector<std::string>& target, bool required = true);
  /// Runs once all values are read. It may throw Error to refuse how they go together.
  void finally(std::function<void()> check);

  /// A program that has subcommands must be given one.
  Flags& subcommand(const std::string& name, const std::string& description);
  std::string chosen_subcommand() const;

  /// Exits with 0 after --help or --version, and with kUsageStatus after explaining a mistake.
  void parse(int argc, const char* const* argv);

 private:
  struct Parts;

  explicit Flags(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace far

#include "base/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdlib>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "base/words.h"

namespace far {
namespace {

using Words = std::vector<std::string>;
using Names = std::vector<std::string_view>;

const Names kLevels{"debug", "info", "warning", "error"};

struct Setting {
  Flag flag;
  Flags::Reader reader;
  CLI::Option* option = nullptr;
  bool is_list = false;
};

Bytes read_size(const std::string& text) {
  if (const auto size = parse_size(text)) return *size;
  throw Error("\"{}\" is not a size; write one like 512M or 1.5G", text);
}

/// The end of a message, or nothing if no name is close.
std::string guess(std::string_view word, const Names& names, std::string_view quote = "\"") {
  const std::string_view meant = nearest(word, names);
  return meant.empty() ? "" : fmt::format("; did you mean {0}{1}{0}?", quote, meant);
}

std::size_t read_choice(const std::string& text, const Names& choices) {
  for (std::size_t index = 0; index < choices.size(); ++index) {
    if (::strcasecmp(text.c_str(), std::string(choices[index]).c_str()) == 0) return index;
  }
  throw Error(R"("{}" is not one of {}{})", text, fmt::join(choices, ", "), guess(text, choices));
}

bool read_boolean(const std::string& text) {
  return read_choice(text, {"false", "true", "0", "1", "no", "yes"}) % 2 == 1;
}

void apply(const Setting& setting, const std::string& source, const std::string& value) {
  try {
    if (value.empty()) throw Error("the value is empty");
    for (const std::string& item :
         setting.is_list ? CLI::detail::split(value, ',') : Words{value}) {
      setting.reader(item);
    }
  } catch (const Error& error) {
    throw Error("{}: {}", source, error.what());
  }
}

void settle(const Setting& setting) {
  const Flag& flag = setting.flag;
  const char* inherited = flag.variable.empty() ? nullptr : std::getenv(flag.variable.c_str());
  if (setting.option->count() > 0) {
    for (const std::string& value : setting.option->results()) apply(setting, flag.name, value);
  } else if (inherited != nullptr && *inherited != '\0') {
    apply(setting, flag.variable, inherited);
  } else if (flag.required) {
    throw Error("{} {} is required", flag.name, flag.value);
  }
}

std::string help_for(const Flag& flag) {
  return flag.help + (flag.required ? " (required)" : "") +
         (flag.variable.empty() ? "" : " [" + flag.variable + "]");
}

}  // namespace

std::string_view log_level_name(log::Level level) {
  return kLevels.at(static_cast<std::size_t>(level));
}

/// CLI11 splits the words and writes the help. Values are read here, so that a mistake in a
/// variable is explained just as one in a flag is.
struct Flags::Parts {
  std::unique_ptr<CLI::App> root;
  CLI::App* app = nullptr;
  std::vector<Setting> settings;
  std::vector<std::unique_ptr<Flags>> subcommands;
  Words* command = nullptr;
  bool requires_command = false;
  std::function<void()> check;

  void add_switch(Flag flag, Reader reader) {
    CLI::Option* option = app->add_flag(flag.name)->description(help_for(flag));
    settings.push_back({std::move(flag), std::move(reader), option});
  }

  [[noreturn]] void refuse_flag(const std::string& word) const {
    Names names{"--help"};
    if (root) names.emplace_back("--version");
    for (const Setting& setting : settings) names.emplace_back(setting.flag.name);
    const std::string name = word.substr(0, word.find('='));
    throw Error("unknown flag {}{}", name, guess(name, names, ""));
  }

  /// `tail` is "--" and all that follows it, or nothing.
  void finish(const Words& tail) const {
    Words rest = app->remaining();
    if (!rest.empty() && rest.front().starts_with('-')) refuse_flag(rest.front());
    if (!subcommands.empty()) return finish_subcommand(rest, tail);

    rest.insert(rest.end(), tail.begin() + (rest.empty() && !tail.empty() ? 1 : 0), tail.end());
    if (command == nullptr && !rest.empty()) throw Error("unexpected argument \"{}\"", rest[0]);
    for (const Setting& setting : settings) settle(setting);
    if (requires_command && rest.empty()) throw Error("no command to run; put one after --");
    if (command != nullptr) *command = std::move(rest);
    if (check) check();
  }

  void finish_subcommand(const Words& rest, const Words& tail) const {
    Names names;
    for (const auto& child : subcommands) names.emplace_back(child->parts_->app->get_name());
    if (!rest.empty()) {
      throw Error(R"(unknown command "{}"{})", rest[0], guess(rest[0], names));
    }
    for (const Setting& setting : settings) settle(setting);
    for (const auto& child : subcommands) {
      if (child->parts_->app->parsed()) return child->parts_->finish(tail);
    }
    throw Error("a command is required: {}", fmt::join(names, ", "));
  }

  [[noreturn]] void explain(std::string_view mistake) const {
    std::string usage = app->get_name();
    for (const CLI::App* chosen : app->get_subcommands()) usage += ' ' + chosen->get_name();
    fmt::print(stderr, "{}: {}\nSee {} --help.\n", app->get_name(), printable(mistake), usage);
    std::exit(kUsageStatus);
  }
};

Flags::Flags(const std::string& program, const std::string& description)
    : parts_(std::make_unique<Parts>()) {
  parts_->root = std::make_unique<CLI::App>(description, program);
  parts_->app = parts_->root.get();
  parts_->app->prefix_command()->require_subcommand(0, 1);
  parts_->app->set_version_flag("--version", program + " " FAR_VERSION);
}

Flags::Flags(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Flags::~Flags() = default;

void Flags::text(Flag flag, std::string& target) {
  if (!target.empty()) flag.help += fmt::format(" (default {})", target);
  custom(std::move(flag), [&target](const std::string& text) { target = text; });
}

void Flags::size(Flag flag, Bytes& target) {
  flag.value = "SIZE";
  if (target.count > 0) flag.help += fmt::format(" (default {})", format_size(target));
  custom(std::move(flag), target, read_size);
}

void Flags::size(Flag flag, std::optional<Bytes>& target) {
  flag.value = "SIZE";
  custom(std::move(flag), target, read_size);
}

void Flags::percentage(Flag flag, Percentage& target, Percentage most) {
  flag.value = "PERCENT";
  custom(std::move(flag), [&target, most](const std::string& text) {
    const std::optional<Percentage> given = parse_percentage(text, most);
    if (!given) {
      throw Error("\"{}\" is not a percentage from 0 to {}, such as 0.5", text,
                  most.millionths / percent(1).millionths);
    }
    target = *given;
  });
}

void Flags::integer(Flag flag, int& target, int least, int most) {
  if (flag.value.empty()) flag.value = "N";
  if (target >= least && target <= most) flag.help += fmt::format(" (default {})", target);
  custom(std::move(flag), [&target, least, most](const std::string& text) {
    target = parse_number<int>(text).value_or(least - 1);
    if (target < least || target > most) {
      throw Error("\"{}\" is not a whole number from {} to {}", text, least, most);
    }
  });
}

void Flags::choice(Flag flag, std::string& target, Names choices) {
  flag.value = fmt::format("{}", fmt::join(choices, "|"));
  if (!target.empty()) flag.help += fmt::format(" (default {})", target);
  custom(std::move(flag), [&target, choices = std::move(choices)](const std::string& text) {
    target = choices[read_choice(text, choices)];
  });
}

void Flags::boolean(Flag flag, bool& target) {
  parts_->add_switch(std::move(flag),
                     [&target](const std::string& text) { target = read_boolean(text); });
}

void Flags::trigger(Flag flag, std::function<void()> action) {
  parts_->add_switch(std::move(flag), [action = std::move(action)](const std::string& text) {
    if (read_boolean(text)) action();
  });
}

void Flags::custom(Flag flag, Reader reader) {
  CLI::Option* option = parts_->app->add_option(flag.name, CLI::callback_t{}, help_for(flag));
  option->type_name(flag.value)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  parts_->settings.push_back({std::move(flag), std::move(reader), option});
}

void Flags::list(Flag flag, Reader reader) {
  custom(std::move(flag), std::move(reader));
  parts_->settings.back().is_list = true;
}

void Flags::log_level(log::Level& target) {
  custom({.name = "--log-level",
          .value = fmt::format("{}", fmt::join(kLevels, "|")),
          .help = fmt::format("The least that is logged (default {})", log_level_name(target)),
          .variable = "FAR_LOG"},
         [&target](const std::string& text) {
           target = static_cast<log::Level>(read_choice(text, kLevels));
         });
}

void Flags::finally(std::function<void()> check) { parts_->check = std::move(check); }

void Flags::trailing_command(Words& target, bool required) {
  parts_->command = &target;
  parts_->requires_command = required;
  parts_->app->footer("The command to run comes last, after --.");
}

Flags& Flags::subcommand(const std::string& name, const std::string& description) {
  auto parts = std::make_unique<Parts>();
  parts->app = parts_->app->add_subcommand(name, description);
  return *parts_->subcommands.emplace_back(new Flags(std::move(parts)));
}

std::string Flags::chosen_subcommand() const {
  return parts_->app->get_subcommands().at(0)->get_name();
}

void Flags::parse(int argc, const char* const* argv) {
  // CLI11 never sees what follows "--": it would take words such as "[a,b]" apart.
  const auto* const end = argv + argc;
  const auto* const mark = std::find(argv, end, std::string_view("--"));
  for (const Setting& setting : parts_->settings) {
    if (setting.is_list && parts_->command == nullptr) setting.option->allow_extra_args();
  }
  try {
    parts_->app->parse(static_cast<int>(mark - argv), argv);
    parts_->finish(Words(mark, end));
  } catch (const CLI::Success& request) {
    std::exit(parts_->app->exit(request));
  } catch (const std::runtime_error& mistake) {
    parts_->explain(mistake.what());
  }
}

}  // namespace far

#include "cli/tune/context_file.h"

#include <cxxabi.h>
#include <fcntl.h>

#include <memory>
#include <sstream>

#include "base/error.h"
#include "base/files.h"

namespace far::cli {
namespace {

using shim::ContextTable;

constexpr std::size_t kMarginInClasses = 3;

std::vector<tuning::Call> parse_calls(std::string_view text) {
  std::istringstream lines{std::string(text)};
  std::vector<tuning::Call> calls;
  std::string module, offset, symbol;
  while (std::getline(lines, module, '\t') && std::getline(lines, offset, '\t') &&
         std::getline(lines, symbol)) {
    calls.push_back({module, std::strtoull(offset.c_str(), nullptr, 16), function_name(symbol)});
  }
  return calls;
}

/// The largest class below which lies only a twentieth of the bytes.
std::size_t least_class(const ContextTable::PerClass& bytes) {
  std::uint64_t total = 0;
  for (const auto& of_class : bytes) total += of_class;
  std::size_t size_class = 0;
  for (std::uint64_t below = bytes[0]; size_class + 1 < bytes.size() && below <= total / 20;) {
    below += bytes[++size_class];
  }
  return size_class;
}

}  // namespace

std::string function_name(const std::string& symbol) {
  std::string plain = symbol.substr(0, symbol.find('.'));
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      plain.starts_with("_Z") ? abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr)
                              : nullptr,
      std::free);
  if (!demangled) return plain;
  std::string name;
  int depth = 0;
  for (const char letter : std::string_view(demangled.get())) {
    if (letter == '<' || letter == '(' || letter == '[') ++depth;
    if (depth == 0) name += letter;
    if (letter == '>' || letter == ')' || letter == ']') depth = std::max(depth - 1, 0);
    // What an anonymous namespace leaves.
    if (name == "::" || name.ends_with(" ::") || name.ends_with("::::"))
      name.resize(name.size() - 2);
  }
  if (name.ends_with(" const")) name.resize(name.rfind(' '));
  // A template's name starts with its return type.
  return name.substr(name.rfind(' ', name.find("operator")) + 1);
}

ContextFile::ContextFile(const std::filesystem::path& path) {
  const Fd file = open_fd(path, O_RDWR | O_CREAT | O_EXCL, "make");
  // Space is taken now, since a store into a full file system would kill the program.
  require(Status{::posix_fallocate(file.get(), 0, sizeof(ContextTable))}, "make " + path.string());
  memory_ = Mapping::shared(file, Bytes{sizeof(ContextTable)});
  memory_.as<ContextTable>()->header = {.kind = shim::Kind::context_table};
}

tuning::Object ContextFile::describe(std::size_t index) const {
  const ContextTable& table = *memory_.as<ContextTable>();
  const ContextTable::Object& entry = table.objects.at(index);
  tuning::Object object{.context = entry.context, .calls = parse_calls(entry.calls.view())};
  if (entry.section.size > 0) {
    object.section = entry.section.view();
    return object;
  }
  const std::size_t first =
      std::max(least_class(entry.bytes), kMarginInClasses + 1) - kMarginInClasses;
  object.min_size = Bytes{1ULL << (first - 1)};
  for (std::size_t size_class = first; size_class < table.allocations.size(); ++size_class) {
    object.rival_allocations += static_cast<double>(table.allocations[size_class]);
  }
  return object;
}

}  // namespace far::cli

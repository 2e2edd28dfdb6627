#include "client/shared/readers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "base/words.h"

namespace far::shared {
namespace {

template <typename Visit>
void for_each_item(std::string_view list, Visit visit) {
  std::string spaced = lower_case(list);
  std::ranges::replace(spaced, ',', ' ');
  std::string_view rest = spaced;
  for (std::string_view word; !(word = take_word(rest)).empty();) visit(word);
}

}  // namespace

void read_readers(std::string_view hosts, std::string_view users, v1::Manifest& manifest) {
  // Without TLS, a host is its address.
  for_each_item(hosts, [&](std::string_view host) {
    const bool is_address = host.find(':') != std::string_view::npos &&
                            host.find_first_not_of("0123456789abcdef:.") == std::string_view::npos;
    manifest.add_hosts(is_address ? std::string(host) : parse_label(host));
  });
  if (manifest.hosts().empty() && !hosts.empty()) throw Error("the list of hosts names none");
  for_each_item(users, [&](std::string_view user) {
    if (user == "all") return manifest.set_all_users(true);
    if (user == "pods") return manifest.set_pods(true);
    const std::optional<std::uint32_t> id = parse_number<std::uint32_t>(user);
    if (!id) throw Error(R"("{}" is not a user's number, "all" or "pods")", printable(user));
    manifest.add_users(*id);
  });
}

std::string hosts_text(const v1::Manifest& manifest) {
  return fmt::format("{}", fmt::join(manifest.hosts(), ","));
}

std::string users_text(const v1::Manifest& manifest) {
  std::vector<std::string> words;
  for (const std::uint32_t user : manifest.users()) words.push_back(std::to_string(user));
  if (manifest.all_users()) words.emplace_back("all");
  if (manifest.pods()) words.emplace_back("pods");
  return fmt::format("{}", fmt::join(words, ","));
}

}  // namespace far::shared

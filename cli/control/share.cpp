#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "base/words.h"
#include "cli/control/commands.h"
#include "cli/control/table.h"
#include "cli/identity.h"
#include "proto/region_connection.h"

namespace far::cli {
namespace {

using Action = shim::RegionRequest::Action;

/// On a terminal it rewrites one line. A log gets a line for each tenth.
class Progress {
 public:
  Progress(std::string name, Bytes total) : name_(std::move(name)), total_(total) {}
  Progress(Progress&&) = delete;
  ~Progress() {
    if (is_terminal_ && done_ > Bytes{}) std::cerr << '\n';
  }

  void add(std::size_t bytes) {
    const std::uint64_t before = percent();
    done_ += Bytes{bytes};
    const std::uint64_t step = is_terminal_ ? 1 : 10;
    if (percent() / step == before / step) return;
    // Unlike fmt::print, this lets the copy go on where a log cannot be written.
    std::cerr << fmt::format("{}{}: {}% of {}{}", is_terminal_ ? "\r" : "", shown(name_), percent(),
                             format_size(total_), is_terminal_ ? "" : "\n");
  }
  Bytes left() const { return total_.beyond(done_); }

 private:
  std::uint64_t percent() const { return done_.count * 100 / total_.count; }

  std::string name_;
  Bytes total_;
  Bytes done_;
  bool is_terminal_ = ::isatty(STDERR_FILENO) != 0;
};

const shim::RegionReply& checked(const shim::RegionReply& reply) {
  if (reply.error == 0) return reply;
  throw Error("{}", reply.reason.size > 0 ? std::string(reply.reason.view())
                                          : describe(Status{reply.error}));
}

class Exchange {
 public:
  Exchange(const ControlOptions& options, Action action) : request{.action = action} {
    const std::string& name = options.share.name;
    if (!request.name.assign(name)) {
      throw Error("the name is too long: it has {} bytes, and a region's may have {}", name.size(),
                  shared::kLongestName);
    }
    path_ = options.socket_or_default();
  }

  void start() {
    Result<UnixSocket> socket = UnixSocket::connect(path_, 30);
    if (!socket.ok()) {
      throw Error("cannot reach fard at {}: {}; start it, or give --socket", path_,
                  describe(socket.status()));
    }
    socket_ = std::move(*socket);
    require(socket_.send(shim::encode(request)), "ask fard");
  }
  std::span<const std::byte> receive() {
    for (;;) {
      Result<UnixSocket::Received> received = socket_.receive(packet_);
      const int code = received.status().code;
      if (code != EAGAIN && code != ECONNRESET) return std::span(packet_).first(received->size);
    }
  }
  shim::RegionReply reply() { return checked(shim::reply_in(receive())); }
  int socket() const { return socket_.fd().get(); }

  shim::RegionRequest request;

 private:
  std::string path_;
  UnixSocket socket_;
  std::vector<std::byte> packet_{sizeof(shim::Header) + shim::kMostContent};
};

std::string users_of(const ShareOptions& options) {
  std::vector<std::string> words;
  for (const std::string& user : options.users) {
    const bool is_literal = lower_case(user) == "all" || parse_number<std::uint32_t>(user);
    words.push_back(is_literal ? user : std::to_string(id_of_user(user)));
  }
  if (options.pods) words.emplace_back("pods");
  return fmt::format("{}", fmt::join(words, ","));
}

void put(const ControlOptions& options) {
  const std::string& path = options.share.file;
  Exchange exchange(options, Action::put);
  const Fd file = open_fd(path, O_RDONLY | O_NONBLOCK, "read");
  const struct stat before = require(file.facts(), "read " + path);
  if (!S_ISREG(before.st_mode)) throw Error("cannot share {}: it is not a regular file", path);
  if (before.st_size == 0) throw Error("cannot share {}: it is empty", path);
  exchange.request.size = Bytes(before.st_size);
  if (!exchange.request.hosts.assign(fmt::format("{}", fmt::join(options.share.hosts, ","))) ||
      !exchange.request.users.assign(users_of(options.share))) {
    throw Error("the list of hosts, and that of users, may each have 4,096 bytes");
  }
  exchange.start();
  exchange.reply();
  Progress progress(options.share.name, exchange.request.size);
  for (std::vector<std::byte> buffer(mib(1).count); progress.left() > Bytes{};) {
    const ssize_t count =
        ::read(file.get(), buffer.data(), std::min(buffer.size(), progress.left().count));
    require(Status::of_call(count), "read " + path);
    if (count == 0) break;
    checked(shim::send_region_content(exchange.socket(), std::span(buffer).first(count)));
    progress.add(count);
  }
  const struct stat after = require(file.facts(), "read " + path);
  if (after.st_size != before.st_size || after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
      after.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
    throw Error("{} changed while it was read, so nothing was shared", path);
  }
  checked(shim::ask_about_region(exchange.socket(), shim::RegionSeal{}));
}

void get(const ControlOptions& options) {
  namespace fs = std::filesystem;
  const std::string& path = options.share.file;
  Exchange exchange(options, Action::get);
  exchange.start();
  Progress progress(options.share.name, exchange.reply().size);
  const auto fill = [&](const Fd& file) {
    while (progress.left() > Bytes{}) {
      const std::span<const std::byte> packet = exchange.receive();
      const std::span<const std::byte> bytes = shim::content_of(packet);
      if (bytes.empty()) checked(shim::reply_in(packet));
      require(write_all(file, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}),
              "write " + path);
      progress.add(bytes.size());
    }
    exchange.reply();
  };
  if (path == "-") return fill(Fd(::dup(STDOUT_FILENO)));
  std::error_code failure;
  const fs::file_status target = fs::status(path, failure);
  if (failure && !fs::is_symlink(fs::symlink_status(path, failure)))
    return replace_file(path, fill, std::nullopt);
  // A shell may have opened a file there, to add to it.
  const bool names_descriptor =
      path.starts_with("/dev/std") || path.starts_with("/dev/fd/") || path.starts_with("/proc/");
  if (names_descriptor || !fs::is_regular_file(target))
    return fill(open_fd(path, O_WRONLY | (names_descriptor ? O_APPEND : 0), "write"));
  replace_file(fs::canonical(path), fill, static_cast<mode_t>(target.permissions()));
}

void list(const ControlOptions& options) {
  constexpr std::array kStates{"filling", "sealed", "degraded", "lost", "removed", "other-key"};
  Exchange exchange(options, Action::list);
  exchange.start();
  std::vector<shim::RegionFacts> regions;
  std::span<const std::byte> packet;
  for (shim::RegionFacts facts; shim::decode(packet = exchange.receive(), facts);)
    regions.push_back(facts);
  const shim::RegionReply end = checked(shim::reply_in(packet));
  if (end.reason.size > 0) fmt::print(stderr, "far: {}\n", shown(end.reason.view()));
  std::ranges::sort(regions, {}, [](const shim::RegionFacts& facts) { return facts.name.view(); });

  Table table(
      {{"NAME"}, {"SIZE", kRight}, {"STATE"}, {"COPIES", kRight}, {"OWNER"}, {"HOSTS"}, {"USERS"}});
  nlohmann::json all = nlohmann::json::array();
  for (const shim::RegionFacts& facts : regions) {
    const char* state = kStates.at(static_cast<std::size_t>(facts.state));
    const auto text_or = [](std::string_view text, const char* none) {
      return text.empty() ? none : std::string(text);
    };
    table.add({std::string(facts.name.view()), format_size(facts.size), state,
               std::to_string(facts.copies),
               fmt::format("{}@{}", facts.owner_user, facts.owner_host.view()),
               text_or(facts.hosts.view(), "all"), text_or(facts.users.view(), "-")});
    all.push_back({{"name", facts.name.view()},
                   {"size_bytes", facts.size.count},
                   {"stored_bytes", facts.stored.count},
                   {"state", state},
                   {"copies", facts.copies},
                   {"owner_user", facts.owner_user},
                   {"owner_host", facts.owner_host.view()},
                   {"hosts", facts.hosts.view()},
                   {"users", facts.users.view()}});
  }
  if (!options.json) return table.print();
  fmt::print("{}\n", all.dump(2, ' ', true, nlohmann::json::error_handler_t::replace));
}

void remove(const ControlOptions& options) {
  Exchange exchange(options, Action::remove);
  exchange.start();
  exchange.reply();
}

}  // namespace

int share(const ControlOptions& options) {
  const std::map<std::string, void (*)(const ControlOptions&)> commands{
      {"put", put}, {"get", get}, {"list", list}, {"remove", remove}};
  commands.at(options.share.flags->chosen_subcommand())(options);
  return 0;
}

}  // namespace far::cli

#include "bench/link/delay.h"

#include <endian.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink_queue.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/fd.h"
#include "bench/kit/report.h"

namespace far::bench {
namespace {

/// The clock of the kernel's stamps.
using WallClock = std::chrono::system_clock;

constexpr std::uint32_t kMostPackets = 65536;

struct Packet {
  /// In network order, as the verdict wants it.
  std::uint32_t id = 0;
  WallClock::time_point arrived;
};

template <typename T>
T read_as(std::span<const std::byte> bytes) {
  T value{};
  if (bytes.size() < sizeof value) throw Error("netfilter sent a short message");
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

template <typename T>
std::optional<T> find_attribute(std::span<const std::byte> message, std::uint16_t type) {
  for (std::size_t at = NLMSG_SPACE(sizeof(nfgenmsg)); at < message.size();) {
    const auto attribute = read_as<nlattr>(message.subspan(at));
    if (attribute.nla_type == type) return read_as<T>(message.subspan(at + sizeof attribute));
    at += NLA_ALIGN(attribute.nla_len);
  }
  return std::nullopt;
}

template <typename T>
struct alignas(NLA_ALIGNTO) Attribute {
  Attribute(std::uint16_t type, T content)
      : header{sizeof header + sizeof(T), type}, value(content) {}

  nlattr header;
  T value;
};

class PacketQueue {
 public:
  PacketQueue() {
    enable(netlink_, SO_RCVBUFFORCE, static_cast<int>(mib(64).count));
    // The kernel stamps packets only while some socket asks for stamps.
    enable(stamps_, SO_TIMESTAMP, 1);
    send(NFQNL_MSG_CONFIG, Attribute(NFQA_CFG_CMD, nfqnl_msg_config_cmd{NFQNL_CFG_CMD_BIND}));
    send(NFQNL_MSG_CONFIG, Attribute(NFQA_CFG_PARAMS, nfqnl_msg_config_params{0, NFQNL_COPY_META}),
         Attribute(NFQA_CFG_QUEUE_MAXLEN, htobe32(kMostPackets)),
         Attribute(NFQA_CFG_MASK, htobe32(NFQA_CFG_F_GSO)),
         Attribute(NFQA_CFG_FLAGS, htobe32(NFQA_CFG_F_GSO)));
  }

  Packet next() const {
    std::array<std::byte, 1024> buffer{};
    const ssize_t size = ::recv(netlink_.get(), buffer.data(), buffer.size(), 0);
    require(Status::of_call(size), "read netfilter's queue");
    const auto message = std::span<const std::byte>(buffer).first(size);
    if (read_as<nlmsghdr>(message).nlmsg_type == NLMSG_ERROR) {
      const int code = -read_as<int>(message.subspan(sizeof(nlmsghdr)));
      throw Error("netfilter's queue refused a request: {}", describe(Status{code}));
    }
    const auto header = find_attribute<nfqnl_msg_packet_hdr>(message, NFQA_PACKET_HDR);
    if (!header) throw Error("netfilter sent a packet with no number");
    const auto stamp = find_attribute<nfqnl_msg_packet_timestamp>(message, NFQA_TIMESTAMP);
    // Stamps start a moment after they are asked for.
    if (!stamp) return {header->packet_id, WallClock::now()};
    return {header->packet_id,
            WallClock::time_point(std::chrono::seconds(be64toh(stamp->sec)) +
                                  std::chrono::microseconds(be64toh(stamp->usec)))};
  }

  void release(const Packet& packet) const {
    send(NFQNL_MSG_VERDICT,
         Attribute(NFQA_VERDICT_HDR, nfqnl_msg_verdict_hdr{htobe32(NF_ACCEPT), packet.id}));
  }

 private:
  static Fd open(int family, int protocol) {
    return require(Fd::of_call(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC, protocol)),
                   "open a socket for netfilter's queue");
  }

  static void enable(const Fd& socket, int option, int value) {
    require(Status::of_call(::setsockopt(socket.get(), SOL_SOCKET, option, &value, sizeof value)),
            "set up netfilter's queue, which needs root");
  }

  template <typename... Attributes>
  void send(std::uint16_t type, const Attributes&... attributes) const {
    std::array<std::byte, NLMSG_SPACE(sizeof(nfgenmsg)) + (sizeof attributes + ...)> message{};
    const nlmsghdr header{.nlmsg_len = message.size(),
                          .nlmsg_type = static_cast<std::uint16_t>(NFNL_SUBSYS_QUEUE << 8U | type),
                          .nlmsg_flags = NLM_F_REQUEST};
    std::memcpy(message.data(), &header, sizeof header);
    // An nfgenmsg of zeros names queue 0.
    std::size_t at = NLMSG_SPACE(sizeof(nfgenmsg));
    ((std::memcpy(&message[at], &attributes, sizeof attributes), at += sizeof attributes), ...);
    require(Status::of_call(::send(netlink_.get(), message.data(), message.size(), 0)),
            "write to netfilter's queue");
  }

  Fd netlink_ = open(AF_NETLINK, NETLINK_NETFILTER);
  Fd stamps_ = open(AF_INET, 0);
};

}  // namespace

void delay_packets(const Options& options) {
  const PacketQueue queue;
  Report().label("phase", "ready").print();
  // Packets that arrive during a sleep wake nobody: their stamps say when they are due.
  while (true) {
    const Packet packet = queue.next();
    std::this_thread::sleep_until(packet.arrived + options.delay);
    queue.release(packet);
  }
}

}  // namespace far::bench

#include "client/api/core_messages.h"

#include <cstring>

namespace far::api {

CoreKey key_of(const v1::CoreRequest& request) {
  CoreKey key{.worker = request.worker()};
  if (request.mark().size() != sizeof key.mark) {
    throw Refusal(Refusal::Kind::invalid, "a core's mark has 24 bytes");
  }
  std::memcpy(&key.mark, request.mark().data(), sizeof key.mark);
  return key;
}

v1::CoreList to_message(const std::vector<LocatedCore>& cores) {
  v1::CoreList list;
  for (const auto& [worker, core] : cores) {
    v1::CoreStatus& out = *list.add_cores();
    out.set_id(format_job_id(core.id));
    out.set_job(format_job_id(core.job));
    out.set_user(core.user);
    out.set_pid(core.pid);
    out.set_directory(core.directory);
    out.set_command(core.command);
    out.set_running(core.running);
    out.set_remote_bytes(to_bytes(core.size).count);
    out.set_seconds_left(std::max(core.kept_until - Clock::now(), Duration{}) /
                         std::chrono::seconds(1));
    out.set_mark_address(core.mark_page.address());
    out.set_worker(static_cast<std::uint32_t>(worker));
  }
  return list;
}

v1::CoreMove to_message(const shim::LastMove& move) {
  v1::CoreMove out;
  out.set_source_address(move.source.first.address());
  out.set_target_address(move.target.address());
  out.set_bytes(move.source.length());
  return out;
}

v1::CoreChunk to_message(const CoreChunk& chunk) {
  constexpr std::array kPresences{v1::CorePage::MISSING, v1::CorePage::UNKNOWN,
                                  v1::CorePage::PRESENT};
  v1::CoreChunk out;
  for (std::size_t index = 0; index < chunk.pages.size(); ++index) {
    v1::CorePage& page = *out.add_pages();
    page.set_address(chunk.pages[index].number.address());
    page.set_presence(kPresences.at(static_cast<std::size_t>(chunk.pages[index].presence)));
    page.set_content(&chunk.bytes[index * kPageSize], kPageSize);
  }
  out.set_lost_pages(chunk.lost.count);
  out.set_next_address(chunk.next.value_or(PageNumber{}).address());
  return out;
}

}  // namespace far::api

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/mapping.h"
#include "client/store/node_store.h"

namespace far::testing {

/// Gives every word of the page a value that follows from `content`, after a `heading`.
void fill_page(std::byte* page, std::uint64_t content, std::string_view heading = {});
bool page_has(const std::byte* page, std::uint64_t content, std::string_view heading = {});

struct Stored {
  Slot slot = Slot::none;
  std::uint64_t content = 0;
};

/// One short line of a stored page.
struct StoredLine {
  Stored page;
  std::uint16_t offset = 0;
};

std::vector<StoredLine> lines_of(std::span<const Stored> pages, Bytes line);
/// Throws Error unless `bytes` are that line's.
void check_line(const std::byte* bytes, StoredLine wanted, Bytes line,
                std::string_view heading = {});

/// A directory that ends with this object.
struct TemporaryDirectory {
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  std::filesystem::path path;
};

/// Uses a store as a worker does, sleeping whenever the store allows it. It throws Error when a
/// fetch succeeds with wrong bytes, or when a wait does not end.
class StoreUser {
 public:
  virtual ~StoreUser() = default;

  /// Drops the store without closing it, as a killed daemon does, and recovers `kept`.
  void start(std::span<const Stored> kept = {});
  /// Polls once, and sleeps, but not past `limit`.
  void turn(Instant limit);
  void wait_until(const std::function<bool()>& condition,
                  Duration timeout = std::chrono::seconds(120));
  void wait(Duration time);
  /// Until every page is on all of its nodes.
  void wait_until_healthy();

  /// Needs free slots and buffers. At most a chunk.
  std::vector<Stored> put(std::size_t count);
  /// Stops short if the store is full.
  std::vector<Stored> write(Pages count);
  /// Whether all could be fetched.
  bool read(std::span<const Stored> pages);
  /// Returns how many were served.
  std::size_t read_lines(std::span<const StoredLine> lines);
  /// Whether every line of them was served.
  bool read_by_line(std::span<const Stored> pages);
  void release(std::span<const Stored> pages) const;

  virtual Instant now() const = 0;

  StoreOptions options;
  std::unique_ptr<NodeStore> store;
  /// Of the job whose pages are put.
  Priority priority;
  /// Of the pages that are put, and the lines that are read. Zero means whole pages.
  Bytes line;
  /// Starts every page.
  std::string marker;
  /// Sees every fetch that ends.
  std::function<void(FetchResult)> on_result;
  std::uint64_t wake_ups = 0;
  /// Each page that is put gets the next.
  std::uint64_t last_content = 0;

 protected:
  virtual std::unique_ptr<NodeStore> open() = 0;
  virtual void sleep_until(Instant deadline) = 0;

 private:
  Mapping source_ = Mapping::anonymous(to_bytes(kChunkPages));
  Mapping target_ = Mapping::anonymous(to_bytes(kChunkPages));
};

}  // namespace far::testing

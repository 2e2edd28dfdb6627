#include "preload/heap/profiling.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>
#include <optional>

#include "base/fd.h"
#include "preload/kernel.h"
#include "preload/settings.h"
#include "preload/sites/contexts.h"

namespace far::shim::profiling {
namespace {

constexpr std::uint64_t kSmallestObject = kib(256).count;
// Short-lived small blocks add up too, and must leave room for large ones that come later. The
// rest stays free to keep searches short.
constexpr std::size_t kMostOfSmallBlocks = ContextTable::kMostObjects * 3 / 8;
constexpr std::size_t kMostOfAll = ContextTable::kMostObjects * 7 / 8;

bool earns_entry(ContextTable& table, std::uint64_t context, std::size_t size) {
  if (size >= kSmallestObject) return table.object_count < kMostOfAll;
  std::atomic<std::uint64_t>& pending = table.pending_bytes[context % table.pending_bytes.size()];
  return table.object_count < kMostOfSmallBlocks && pending.fetch_add(size) >= kSmallestObject;
}

std::optional<std::size_t> object_of(ContextTable& table, std::uint64_t context, std::size_t size) {
  for (std::size_t step = 0; step < table.objects.size(); ++step) {
    const std::size_t index = (context + step) % table.objects.size();
    ContextTable::Object& object = table.objects[index];
    std::uint64_t owner = object.context.load();
    if (owner == 0 && !earns_entry(table, context, size)) break;
    if (owner == 0 && object.context.compare_exchange_strong(owner, context)) {
      ++table.object_count;
      object.calls.size = static_cast<std::uint32_t>(sites::describe_context(object.calls.letters));
      return index;
    }
    if (owner == context) return index;
  }
  return {};
}

}  // namespace

void start() {
  if (settings().context_table.size == 0) return;
  const Fd file(::open(settings().context_table.letters.data(), O_RDWR | O_CLOEXEC));
  if (file.facts()->st_size != sizeof(ContextTable)) return;
  void* memory = kernel::mmap(nullptr, sizeof(ContextTable), PROT_READ | PROT_WRITE, MAP_SHARED,
                              file.get(), 0);
  if (memory == MAP_FAILED) return;
  auto* table = static_cast<ContextTable*>(memory);
  if (table->header == Header{.kind = Kind::context_table}) detail::table = table;
}

std::uint32_t section_for(std::size_t size) {
  ContextTable& table = *detail::table.load(std::memory_order_relaxed);
  const std::size_t size_class = std::bit_width(size);
  table.allocations[size_class].fetch_add(1, std::memory_order_relaxed);
  const std::optional<std::size_t> index = object_of(table, sites::calling_context(), size);
  if (!index) return 0;
  table.objects[*index].bytes[size_class].fetch_add(size, std::memory_order_relaxed);
  return kFirstObjectSection + static_cast<std::uint32_t>(*index);
}

std::uint32_t section_named(std::string_view name) {
  if (name.empty() || name == "default" || name.size() > kLongestName) return 0;
  std::uint64_t hash = 1;
  for (const unsigned char letter : name) hash = (hash ^ letter) * 0x100000001b3;
  ContextTable& table = *detail::table.load(std::memory_order_relaxed);
  const std::optional<std::size_t> index =
      object_of(table, std::max<std::uint64_t>(hash, 1), kSmallestObject);
  if (!index) return 0;
  table.objects[*index].section.assign(name);
  return kFirstObjectSection + static_cast<std::uint32_t>(*index);
}

bool is_named_section(std::uint32_t section) {
  const ContextTable* table = detail::table.load(std::memory_order_acquire);
  const std::uint32_t index = section - kFirstObjectSection;
  return table != nullptr && index < table->objects.size() &&
         table->objects[index].section.size > 0;
}

}  // namespace far::shim::profiling

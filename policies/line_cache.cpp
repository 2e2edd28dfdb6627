#include "policies/line_cache.h"

#include "policies/registry.h"
#include "policies/replace/replacement.h"
#include "policies/replace/sets.h"

namespace far {
namespace {

constexpr auto kReplacements = std::to_array<NamedPolicy<decltype(make_fifo)>>({
    {"s3-fifo", make_s3_fifo},
    {"fifo", make_fifo},
    {"clock", make_clock},
    {"drop-behind", make_drop_behind},
});

/// The replacement orders every line, displaced ones too; the sets only name some to go early.
class SectionCache final : public LineCache {
 public:
  SectionCache(const SectionConfig& section, CacheShape shape)
      : replacement_(factory_of(kReplacements, section.replace)(shape)),
        sets_(section.ways == 0 ? nullptr : std::make_unique<Sets>(shape, section.ways)) {}

  void insert(LineId line, const Arrival& arrival, Instant now) override {
    erase(line);
    latest_ = std::max(latest_, now);
    replacement_->insert(line, arrival);
    if (sets_) sets_->insert(line, arrival.key, latest_, *replacement_);
  }

  void on_passed(LineId line) override {
    if (replacement_->holds(line)) replacement_->on_passed(line);
  }

  bool join(std::span<const LineId> lines) override { return !sets_ && replacement_->join(lines); }
  std::optional<Pages> loop_overflow() const override { return replacement_->loop_overflow(); }

  void erase(LineId line) override {
    if (!replacement_->holds(line)) return;
    replacement_->erase(line);
    if (sets_) sets_->erase(line);
  }

  std::optional<Victim> take_displaced(Instant now) override {
    latest_ = std::max(latest_, now);
    return take(displaced());
  }

  bool has_displaced() const override {
    return (sets_ && sets_->has_displaced()) || replacement_->unwanted();
  }

  std::optional<Victim> take_coldest() override {
    const auto line = displaced();
    return take(line ? line : replacement_->coldest());
  }

  std::optional<Pages> absence(Ghost ghost) const override {
    const Ghosts* ghosts = replacement_->ghosts();
    const auto back = ghosts == nullptr ? std::nullopt : ghosts->read(ghost);
    return back ? std::optional(back->absence) : std::nullopt;
  }

 private:
  std::optional<LineId> displaced() const {
    const auto line = replacement_->unwanted();
    return line || !sets_ ? line : sets_->due(latest_);
  }

  std::optional<Victim> take(std::optional<LineId> line) {
    if (!line) return {};
    if (sets_) sets_->erase(*line);
    return Victim{*line, replacement_->evict(*line)};
  }

  std::unique_ptr<Replacement> replacement_;
  /// Null when fully associative.
  std::unique_ptr<Sets> sets_;
  Instant latest_;
};

}  // namespace

std::span<const std::string_view> replacement_names() {
  static constexpr auto kNames = names_of(kReplacements);
  return kNames;
}

std::unique_ptr<LineCache> make_line_cache(const SectionConfig& section, Pages capacity) {
  return std::make_unique<SectionCache>(section, CacheShape{section.line, capacity});
}

}  // namespace far

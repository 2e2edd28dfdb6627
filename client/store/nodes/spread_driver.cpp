#include "client/store/nodes/spread_driver.h"

#include <atomic>
#include <bit>
#include <deque>

#include "client/store/nodes/request_tag.h"

namespace far::store {
namespace {

using transport::Completion;
using transport::Driver;
using transport::Extent;
using transport::Link;
using transport::Operation;

/// One mover's connection to a node. Only that mover touches `link`.
struct Branch {
  std::unique_ptr<Link> link;
  std::atomic<bool> is_up = false;
  bool was_tried = false;
};

class SpreadDriver;

/// A request on its way through a mover.
struct Errand final : Movers::Chore {
  explicit Errand(SpreadDriver& its_driver) : driver(its_driver) {}

  bool run() override {
    if (branch->link->submit(operation, extents, reinterpret_cast<std::uintptr_t>(this)))
      return false;
    end({ECONNRESET});
    return true;
  }
  void end(Status status) {
    completion.status = status;
    if (!status.ok()) failure = branch->link->failure();
  }
  void finish() override;

  SpreadDriver& driver;
  /// The worker's own link, or null if that has gone.
  Link* trunk = nullptr;
  Branch* branch = nullptr;
  Operation operation{};
  std::vector<Extent> extents;
  Completion completion;
  std::string failure;
};

/// One mover's driver. Only that mover touches it.
struct Outpost final : Movers::Sockets {
  Outpost(Movers& all, Mover its_mover) : movers(all), mover(its_mover) {}

  bool poll() override {
    const std::size_t count = driver->poll(completions);
    for (const Completion& completion : std::span(completions).first(count)) {
      auto& errand = *reinterpret_cast<Errand*>(completion.tag);
      errand.end(completion.status);
      movers.report(errand);
    }
    std::erase_if(connecting, [](Branch* branch) {
      branch->is_up = branch->link->state() == Link::State::up;
      return branch->link->state() != Link::State::connecting;
    });
    return count > 0;
  }
  bool prepare_to_sleep() override { return driver->prepare_to_sleep(); }
  int descriptor() const override { return driver->descriptor(); }

  Movers& movers;
  Mover mover;
  std::unique_ptr<Driver> driver;
  std::vector<Branch*> connecting;
  std::array<Completion, 64> completions{};
};

class SpreadDriver final : public Driver {
 public:
  SpreadDriver(Movers& movers, std::unique_ptr<Driver> own)
      : movers_(movers), own_(std::move(own)) {
    for (std::size_t index = 0; index < movers.count(); ++index) {
      outposts_.emplace_back(movers, movers.pick(index));
    }
  }
  ~SpreadDriver() override {
    on_each([](Outpost& outpost) {
      outpost.movers.tend(outpost.mover, nullptr);
      outpost.driver.reset();
    });
  }

  void on_each(const std::function<void(Outpost&)>& action) {
    for (Outpost& outpost : outposts_) movers_.call(outpost.mover, [&] { action(outpost); });
  }

  void add_memory(std::span<std::byte> memory, Access access) override {
    own_->add_memory(memory, access);
    on_each([&](Outpost& outpost) { outpost.driver->add_memory(memory, access); });
  }
  void remove_memory(std::span<std::byte> memory) override {
    own_->remove_memory(memory);
    on_each([&](Outpost& outpost) { outpost.driver->remove_memory(memory); });
  }
  std::unique_ptr<Link> connect(const transport::Endpoint& endpoint) override {
    return std::make_unique<SpreadLink>(*this, endpoint);
  }

  std::size_t poll(std::span<Completion> completions) override {
    std::size_t count = own_->poll(completions);
    for (; count < completions.size() && !finished_.empty(); finished_.pop_front()) {
      Errand& errand = *finished_.front();
      if (std::exchange(errand.trunk, nullptr) != nullptr) completions[count++] = errand.completion;
      unused_.push_back(&errand);
    }
    return count;
  }
  bool prepare_to_sleep() override { return finished_.empty() && own_->prepare_to_sleep(); }
  int descriptor() const override { return own_->descriptor(); }

  void on_finished(Errand& errand) { finished_.push_back(&errand); }

 private:
  class SpreadLink final : public Link {
   public:
    SpreadLink(SpreadDriver& driver, const transport::Endpoint& endpoint)
        : driver_(driver), endpoint_(endpoint), trunk_(driver.own_->connect(endpoint)) {}
    ~SpreadLink() override {
      on_each_branch([](Outpost& outpost, Branch& branch) {
        std::erase(outpost.connecting, &branch);
        branch.link.reset();
      });
      for (Errand& errand : driver_.errands_) {
        if (errand.trunk == trunk_.get()) errand.trunk = nullptr;
      }
    }

    State state() const override { return trunk_->state(); }
    std::string failure() const override { return trunk_->failure(); }
    void abandon(std::string reason) override {
      on_each_branch([&](Outpost&, Branch& branch) { branch.link->abandon(reason); });
      trunk_->abandon(std::move(reason));
    }

    bool submit(Operation operation, std::span<const Extent> extents, std::uint64_t tag) override {
      const Mover mover = std::bit_cast<RequestTag>(tag).mover;
      if (mover == Mover::none || state() != State::up || !reach(mover)) {
        return trunk_->submit(operation, extents, tag);
      }
      Errand& errand = driver_.new_errand();
      errand.trunk = trunk_.get();
      errand.branch = &branches_[index_of(mover)];
      errand.operation = operation;
      errand.extents.assign(extents.begin(), extents.end());
      errand.completion.tag = tag;
      driver_.movers_.post(mover, errand);
      return true;
    }

    bool submit_lines(Operation operation, const transport::LineList& list,
                      std::uint64_t tag) override {
      return trunk_->submit_lines(operation, list, tag);
    }

   private:
    static std::size_t index_of(Mover mover) { return static_cast<std::size_t>(mover) - 1; }

    /// Returns whether that mover has connected, and has it try if it has not.
    bool reach(Mover mover) {
      Branch& branch = branches_[index_of(mover)];
      if (std::exchange(branch.was_tried, true)) return branch.is_up;
      Outpost& outpost = driver_.outposts_[index_of(mover)];
      driver_.movers_.call(mover, [&] {
        branch.link = outpost.driver->connect(endpoint_);
        outpost.connecting.push_back(&branch);
      });
      return false;
    }

    template <typename Action>
    void on_each_branch(Action action) {
      for (Outpost& outpost : driver_.outposts_) {
        Branch& branch = branches_[index_of(outpost.mover)];
        if (branch.was_tried) driver_.movers_.call(outpost.mover, [&] { action(outpost, branch); });
      }
    }

    SpreadDriver& driver_;
    transport::Endpoint endpoint_;
    std::unique_ptr<Link> trunk_;
    std::array<Branch, Movers::kMost> branches_;
  };

  Errand& new_errand() {
    if (unused_.empty()) return errands_.emplace_back(*this);
    Errand& errand = *unused_.back();
    unused_.pop_back();
    return errand;
  }

  Movers& movers_;
  std::unique_ptr<Driver> own_;
  std::deque<Outpost> outposts_;
  std::deque<Errand> errands_;
  std::vector<Errand*> unused_;
  std::deque<Errand*> finished_;
};

void Errand::finish() {
  if (trunk != nullptr && !completion.status.ok()) trunk->abandon(failure);
  driver.on_finished(*this);
}

}  // namespace

std::unique_ptr<Driver> spread_over(Movers& movers,
                                    const std::function<std::unique_ptr<Driver>()>& make) {
  if (movers.count() == 0) return make();
  auto driver = std::make_unique<SpreadDriver>(movers, make());
  driver->on_each([&](Outpost& outpost) {
    outpost.driver = make();
    movers.tend(outpost.mover, &outpost);
  });
  return driver;
}

}  // namespace far::store

// A hash join of orders with customers, summed by nation. A step is the probe for one order.
#include <bit>
#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

constexpr std::size_t kNations = 25;

struct Customer {
  std::uint64_t key;  // Zero in an empty slot.
  std::uint64_t phone;
  double discount;
  std::uint32_t nation;
  std::uint32_t segment;
};

struct Order {
  std::uint64_t customer;
  double price;
};

struct Total {
  std::uint64_t orders;
  double revenue;
};

/// Open addressing with linear probing, at most half full.
class Table {
 public:
  explicit Table(std::size_t rows) : slots_(std::bit_ceil(2 * rows)), mask_(slots_.size() - 1) {}

  std::size_t slots() const { return slots_.size(); }
  std::size_t home(std::uint64_t key) const { return mix(key) & mask_; }

  void insert(const Customer& customer) {
    std::size_t slot = home(customer.key);
    while (slots_[slot].key != 0) slot = (slot + 1) & mask_;
    slots_[slot] = customer;
  }

  const Customer* find(std::uint64_t key) const {
    for (std::size_t slot = home(key); slots_[slot].key != 0; slot = (slot + 1) & mask_) {
      if (slots_[slot].key == key) return &slots_[slot];
    }
    return nullptr;
  }

 private:
  std::vector<Customer> slots_;
  std::size_t mask_;
};

/// Fills one partition of the table at a time, so that building it is quick in little memory.
Table build(std::size_t customers) {
  constexpr std::size_t kPartitions = 32;
  Table table(customers);
  Random random(1);
  const std::size_t partition_slots = std::max<std::size_t>(table.slots() / kPartitions, 1);
  for (std::size_t first = 0; first < table.slots(); first += partition_slots) {
    for (std::uint64_t key = 1; key <= customers; ++key) {
      if (table.home(key) - first >= partition_slots) continue;
      table.insert({key, random.next(), random.fraction() / 10,
                    static_cast<std::uint32_t>(random.below(kNations)),
                    static_cast<std::uint32_t>(random.below(5))});
    }
  }
  return table;
}

void probe(const Table& table, const std::vector<Order>& orders, std::size_t first, std::size_t end,
           std::vector<Total>& totals) {
  for (std::size_t i = first; i < end; ++i) {
    if (const Customer* customer = table.find(orders[i].customer)) {
      Total& total = totals[customer->nation];
      total.orders++;
      total.revenue += orders[i].price * (1 - customer->discount);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto [customers, order_count] = parse_sizes(argc, argv, "usage: join CUSTOMERS ORDERS");
  const Table table = build(customers);
  Random random(2);
  std::vector<Order> orders;
  orders.reserve(order_count);
  for (std::size_t i = 0; i < order_count; ++i) {
    // One order in nine has no customer.
    orders.push_back({1 + random.below(customers + customers / 8), 1000 * random.fraction()});
  }
  std::vector<Total> totals(kNations);

  Cursor cursor(order_count);
  const auto visit = [&](std::size_t first, std::size_t end) {
    probe(table, orders, first, end, totals);
  };
  serve([&](std::size_t steps) { cursor.advance(steps, visit); }, [&] { return digest_of(totals); },
        {{"random_bytes", table.slots() * sizeof(Customer)}});
}

// A filter and group-by over two fields of wide records. A step is a pass over all of them.
#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

struct Sale {
  std::uint64_t id;
  std::uint64_t customer;
  std::uint32_t store;
  std::uint32_t day;
  std::uint32_t product;
  std::uint32_t quantity;
  double price;
  double tax;
  std::uint64_t details[26];
};
static_assert(sizeof(Sale) == 256);

struct Total {
  std::uint64_t sales;
  double revenue;
};

void total_by_store(const std::vector<Sale>& sales, double least, std::vector<Total>& totals) {
  for (const Sale& sale : sales) {
    if (sale.price >= least) {
      totals[sale.store].sales++;
      totals[sale.store].revenue += sale.price;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto [records, stores] = parse_sizes(argc, argv, "usage: filter RECORDS GROUPS");
  Random random(1);
  const auto below = [&](std::size_t limit) {
    return static_cast<std::uint32_t>(random.below(limit));
  };
  std::vector<Sale> sales;
  sales.reserve(records);
  for (std::size_t i = 0; i < records; ++i) {
    Sale sale{i,         random.next(),           below(stores),     below(365), below(100000),
              below(10), 100 * random.fraction(), random.fraction(), {}};
    for (std::uint64_t& word : sale.details) word = random.next();
    sales.push_back(sale);
  }
  std::vector<Total> totals(stores);

  const auto run = [&](std::size_t passes) {
    for (; passes > 0; --passes) total_by_store(sales, 50, totals);
  };
  serve(run, [&] { return digest_of(totals); }, {});
}

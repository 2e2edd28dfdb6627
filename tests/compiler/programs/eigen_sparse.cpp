// Eigen's sparse matrix times a vector, in both storage orders, and its transposition.
#include <cstdint>
#include <eigen3/Eigen/SparseCore>

extern "C" {
void send_away(const void* start, std::size_t size);
void report(const char* name, std::uint64_t result, const void* start, std::size_t size);
std::uint64_t mix(std::uint64_t value);
}

using ByRows = Eigen::SparseMatrix<double, Eigen::RowMajor>;
using ByColumns = Eigen::SparseMatrix<double, Eigen::ColMajor>;
constexpr int kShort = 1000;
constexpr int kLong = 600'000;
constexpr int kPerRow = 4;

void show(const char* name, const Eigen::VectorXd& vector) {
  report(name, 0, vector.data(), vector.size() * sizeof(double));
}

int main() {
  ByRows wide(kShort, kLong);
  for (int row = 0; row < kShort; ++row) {
    wide.startVec(row);
    for (int part = 0; part < kPerRow; ++part) {
      // Few enough columns are used for rows to share them.
      const std::uint64_t dice = mix(row * kPerRow + part);
      const int column = part * (kLong / kPerRow) + static_cast<int>(dice % 1500) * 100;
      wide.insertBack(row, column) = 1.0 / static_cast<double>(dice % 97 + 1);
    }
  }
  wide.finalize();

  Eigen::VectorXd many = Eigen::VectorXd::LinSpaced(kLong, 1, 2);
  send_away(many.data(), kLong * sizeof(double));
  const Eigen::VectorXd few = wide * many;
  show("row_major_product", few);

  const ByColumns tall = wide.transpose();
  send_away(many.data(), kLong * sizeof(double));
  many.noalias() += tall * few;
  show("column_major_product", many);

  // Keeping the storage order makes this one move every entry.
  const ByRows moved = wide.transpose();
  report("transposed_starts", 0, moved.outerIndexPtr(), kLong * sizeof(int));
  report("transposed_columns", 0, moved.innerIndexPtr(), moved.nonZeros() * sizeof(int));
  report("transposed_values", 0, moved.valuePtr(), moved.nonZeros() * sizeof(double));
}

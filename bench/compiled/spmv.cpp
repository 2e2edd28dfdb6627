// Eigen's sparse matrix times a vector. A step is a row.
#include <eigen3/Eigen/SparseCore>
#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

using Matrix = Eigen::SparseMatrix<double, Eigen::RowMajor>;

constexpr int kMeanPerRow = 12;

Matrix random_matrix(int rows, int columns) {
  Random random(1);
  Matrix matrix(rows, columns);
  matrix.reserve(Eigen::Index{rows} * (kMeanPerRow + 1));
  std::vector<int> used;
  for (int row = 0; row < rows; ++row) {
    used.resize(1 + random.below(2 * kMeanPerRow - 1));
    for (int& column : used) column = static_cast<int>(random.below(columns));
    std::sort(used.begin(), used.end());
    used.erase(std::unique(used.begin(), used.end()), used.end());
    matrix.startVec(row);
    for (const int column : used) matrix.insertBack(row, column) = random.fraction();
  }
  matrix.finalize();
  return matrix;
}

void multiply(const Matrix& matrix, const Eigen::VectorXd& x, int first, int rows,
              Eigen::VectorXd& y) {
  y.segment(first, rows).noalias() += matrix.middleRows(first, rows) * x;
}

}  // namespace

int main(int argc, char** argv) {
  const auto [rows, columns] = parse_sizes(argc, argv, "usage: spmv ROWS COLUMNS");
  const Matrix matrix = random_matrix(static_cast<int>(rows), static_cast<int>(columns));
  Random random(2);
  Eigen::VectorXd x(matrix.cols());
  for (double& value : x) value = random.fraction();
  Eigen::VectorXd y = Eigen::VectorXd::Zero(matrix.rows());

  Cursor cursor(rows);
  const auto visit = [&](std::size_t first, std::size_t end) {
    multiply(matrix, x, static_cast<int>(first), static_cast<int>(end - first), y);
  };
  serve([&](std::size_t steps) { cursor.advance(steps, visit); }, [&] { return digest_of(y); },
        {{"random_bytes", columns * sizeof(double)}});
}

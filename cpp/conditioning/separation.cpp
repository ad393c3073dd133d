#include "conditioning/separation.hpp"

#include "numeric/cone.hpp"

namespace countmix {
namespace {

constexpr double kNegligible = 1e-7;  // of a product of unit vectors

// X * direction at some rows, with what is only rounding error set to zero.
Vector products_at(const Design& design, const Order& rows, const Vector& direction) {
  Vector out = Vector::Zero(std::ssize(rows));
  double coded_size = 0;
  if (design.coded_width() > 0)
    coded_size = direction.head(design.coded_width()).cwiseAbs().maxCoeff();
  for (Index k = 0; k < out.size(); ++k) {
    design.add_product({rows[k], rows[k] + 1}, direction.data(), &out[k]);
    double size = coded_size;
    for (Index j = 0; j < design.dense_width; ++j) {
      size += std::abs(design.column(j)[rows[k]] * direction[design.coded_width() + j]);
    }
    if (std::abs(out[k]) < 1e-10 * size) out[k] = 0;
  }
  return out;
}

}  // namespace

std::optional<SeparatedRows> find_separation(const Design& design, const Column<double>& y,
                                             const Basis& positive, Workers& workers) {
  // A level with only zeros needs no search, however many there are.
  const Index coded = design.coded_width();
  Vector direction = Vector::Zero(design.width());
  direction.head(coded) = -positive.empty.head(coded).cast<double>().matrix();
  Vector lowered = design.times(direction, workers);
  Flags separated = lowered.array() < 0;

  // Any other direction lies in the null space of the positive rows.
  const Sparse null = find_aliases(positive).null;
  std::vector<Index> searched;
  for (Index k = 0; k < null.cols(); ++k) {
    const Sparse::InnerIterator first(null, k);
    if (first.row() >= coded || !positive.empty[first.row()]) searched.push_back(k);
  }
  Order zeros;
  for (Code i = 0; !searched.empty() && i < design.rows; ++i) {
    if (y[i] == 0 && !separated[i]) zeros.push_back(i);
  }
  Matrix span(design.width(), std::ssize(searched)), slopes(std::ssize(zeros), span.cols());
  for (Index k = 0; k < span.cols(); ++k) {
    workers.check();
    span.col(k) = null.col(searched[k]);
    slopes.col(k) = products_at(design, zeros, span.col(k));
    const double norm = slopes.col(k).norm();
    if (norm > 0) span.col(k) /= norm, slopes.col(k) /= norm;
  }
  std::vector<Index> open;  // of `zeros`
  for (Index k = 0; k < slopes.rows(); ++k) {
    if (!slopes.row(k).isZero(0)) open.push_back(k), slopes.row(k).normalize();
  }
  while (!open.empty()) {
    workers.check();
    Vector found = shortest_in_cone(slopes(open, Eigen::all)).normalized();
    found = (found.array().abs() < kNegligible * kNegligible).select(0, found);
    const Vector step = -span * found, change = design.times(step, workers);
    // The earlier direction is scaled up until it still wins on the rows that it separated.
    const double scale =
        1 + 2 * separated.select(change.array().abs() / -lowered.array(), 0).maxCoeff();
    const auto newly = std::erase_if(open, [&](Index k) {
      return separated[zeros[k]] = slopes.row(k).dot(found) > kNegligible;
    });
    if (newly == 0) break;
    direction = scale * direction + step;
    lowered = scale * lowered + change;
  }
  if (!separated.any()) return std::nullopt;
  SeparatedRows result{{}, direction};
  for (Code i = 0; i < design.rows; ++i) {
    if (!separated[i]) result.others.push_back(i);
  }
  return result;
}

}  // namespace countmix

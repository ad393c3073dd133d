#include "postfit/effects.hpp"

namespace countmix {
namespace {

// The fitted rows' grouping, followed by that of `count` other rows. One of those whose cluster is
// unknown goes in the first cluster, with values of 0.
Grouping joined(const Grouping& fitted, Index size, const Grouping& other, Index count) {
  Grouping both{Column<Code>::allocate(size + count), fitted.levels, {}, fitted.role};
  Code* codes = std::copy_n(fitted.codes.data(), size, both.codes.writable());
  for (Index i = 0; i < count; ++i) codes[i] = std::max(other.codes[i], 0);
  for (Index a = 0; a < fitted.width(); ++a) {
    auto column = Column<double>::allocate(size + count);
    double* values = column.writable();
    for (Index i = 0; i < size; ++i) values[i] = fitted.effects[a].at(i);
    for (Index i = 0; i < count; ++i)
      values[size + i] = other.codes[i] < 0 ? 0 : other.effects[a].at(i);
    both.effects.push_back({column, fitted.effects[a].term, fitted.effects[a].prior});
  }
  return both;
}

}  // namespace

std::vector<Matrix> cluster_modes(FittedModel& model) {
  std::vector<Matrix> all = model.layout().lambdas(model.theta(), model.rows());
  for (Index g = 0; g < std::ssize(all); ++g) {
    const JointMode& mode = model.sufficient_mode();
    all[g] = Matrix(all[g].lazyProduct(mode.modes.design.by_level(mode.modes.u, g)));
    if (!mode.found) all[g].setConstant(NAN);
  }
  return all;
}

std::vector<RandomEffects> random_effects(FittedModel& model) {
  if (model.rows().groupings.empty()) return {};
  const JointMode& mode = model.sufficient_mode();
  const RandomDesign& design = mode.modes.design;
  const Matrix blocks = mode.found ? mode.modes.precision.diagonal_blocks()
                                   : Matrix::Constant(design.width(), design.size, NAN);
  const std::vector<Matrix> lambdas = model.layout().lambdas(model.theta(), model.rows());
  std::vector<RandomEffects> all;
  for (Matrix& modes : cluster_modes(model)) {
    const Index g = std::ssize(all), q = modes.rows(), levels = modes.cols();
    Matrix covariances =
        lambdas[g].lazyProduct(blocks.block(0, design.first_entry(g), q, q * levels));
    Matrix half(q, q);
    for (Index level = 0; level < levels; ++level) {
      half = covariances.middleCols(q * level, q);
      covariances.middleCols(q * level, q) = half.lazyProduct(lambdas[g].transpose());
    }
    all.push_back({std::move(modes), std::move(covariances)});
  }
  return all;
}

// H^-1 is known only where H has entries, and other rows can pair clusters that no fitted row does.
// So H is factored with an entry for each of their pairs, to which they add no curvature.
Vector effect_variances(FittedModel& model, const std::vector<Grouping>& groupings, Index count,
                        Role role) {
  const JointMode& mode = model.joint_mode();
  if (!mode.found) return Vector::Constant(count, NAN);
  Workers& workers = model.workers();
  const Rows& fitted = mode.at.rows;
  Rows both = Rows::empty(fitted.size() + count);
  for (const Grouping& grouping : fitted.groupings)
    both.groupings.push_back(
        joined(grouping, fitted.size(), groupings[both.groupings.size()], count));
  const Order order = sorted_by(both.groupings[both.leading()], both.size());
  for (Grouping& grouping : both.groupings) grouping = grouping.take(order, workers);
  RowCurvatures weights = mode.modes.weights;
  for (Vector& values : weights.pairs) {
    if (values.size() == 0) continue;
    values.conservativeResizeLike(Vector::Zero(both.size()));
    values = Vector(values(order));
  }

  RandomDesign design(both, workers);
  design.set_lambdas(model.layout().lambdas(model.theta(), fitted));
  design.set_angles(model.layout().angles(model.theta(), fitted));
  Flags observed(both.size());
  for (Index i = 0; i < both.size(); ++i) observed[i] = order[i] < fitted.size();
  Precision precision(design, mode.modes.precision, std::move(observed));
  if (!precision.factor(weights) && !precision.factor(weights.concave()))
    return Vector::Constant(count, NAN);
  precision.invert();
  const Matrix by_slot = precision.variances();
  Vector variances = Vector::Zero(both.size());
  for (Index s = 0; s < design.width(); ++s) {
    if (design.slots[s].role == role) variances(order) += by_slot.col(s);
  }
  return variances.tail(count);
}

}  // namespace countmix

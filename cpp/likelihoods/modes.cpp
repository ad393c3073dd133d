#include "likelihoods/modes.hpp"

namespace countmix {
namespace {

// A Newton step leaves an error of about its own square, so it need not be solved more finely than
// that. `previous` is the size of the step before it.
double step_tolerance(double previous) {
  constexpr double kFinest = 1e-4, kLoosest = 1e-2;
  return std::clamp(0.1 * previous * previous, kFinest, kLoosest);
}

}  // namespace

Modes::Modes(const Rows& rows, const RowModel& model, Workers& workers)
    : design(rows, workers),
      precision(design, workers),
      u(Vector::Zero(design.size)),
      rows_(rows),
      layout_(rows, *model.family),
      several_modes_(model.levels_off()),
      workers_(workers) {
  for (const Predictor& predictor : rows.predictors) fixed[predictor.role].resize(rows.size());
  for (const Role a : design.roles) {
    slopes[a].resize(rows.size());
    for (const Role b : design.roles) weights.of(a, b).resize(rows.size());
  }
}

void Modes::set_parameters(const Vector& theta) {
  design.set_lambdas(layout_.lambdas(theta, rows_));
  design.set_angles(layout_.angles(theta, rows_));
  for_blocks(workers_, row_blocks(rows_.size()), [&](Range block) {
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      load_tile(rows_, tile, theta, batch);
      for (const Predictor& own : rows_.predictors)
        std::copy_n(batch.input(own.role), tile.size(), &fixed[own.role][tile.begin]);
    });
  });
}

void Modes::load(Range tile, RowBatch& batch) const {
  std::copy_n(&rows_.counts.y[tile.begin], tile.size(), batch.y);
  std::copy_n(&rows_.counts.log_y[tile.begin], tile.size(), batch.log_y);
  for (const Predictor& own : rows_.predictors)
    std::copy_n(&fixed[own.role][tile.begin], tile.size(), batch.input(own.role));
  for (const Role role : design.roles) design.add_product(tile, role, u, batch.input(role));
  batch.pad(tile.size());
}

void Modes::row_values(const Density& density, Vector& values) const {
  for_blocks(workers_, row_blocks(rows_.size()), [&](Range block) {
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      load(tile, batch);
      density.evaluate(batch, tile.size(), Depth::kValue);
      weigh(rows_, tile, batch.value);
      std::copy_n(batch.value, tile.size(), &values[tile.begin]);
    });
  });
}

// The penalised log-likelihood of each level of a slot, which alone depends on that entry of u.
Vector Modes::heights(const Density& density, Index s) {
  const RandomDesign::Slot slot = design.slots[s];
  Vector& values = slopes[slot.role];  // free until the next `measure`
  row_values(density, values);
  Vector totals = -0.5 * u(slot.entries()).cwiseAbs2();
  for (Index i = 0; i < rows_.size(); ++i) totals[slot.codes[i]] += values[i];
  return totals;
}

// A slot's effects by one Poisson IRLS step from means that equal the counts, or e^-2.3 for a zero.
// The zero part's effects have no second mode, and stay.
Vector Modes::fit_to_counts(Index s) const {
  const RandomDesign::Slot slot = design.slots[s];
  if (slot.role != kCount) return u(slot.entries());
  Vector pull = -u(slot.entries()), curvature = Vector::Ones(slot.levels);
  RowBatch batch(kTile);
  for_tiles({0, rows_.size()}, [&](Range tile) {
    load(tile, batch);
    for (Index i = 0, row = tile.begin; row < tile.end; ++i, ++row) {
      const double z = design.loaded(row, s),
                   weight = rows_.weight(row) * std::max(batch.y[i], 0.1);
      pull[slot.codes[row]] +=
          weight * z * (batch.log_y[i] - 2.3 * (batch.y[i] == 0) - batch.eta[i]);
      curvature[slot.codes[row]] += weight * z * z;
    }
  });
  return u(slot.entries()) + pull.cwiseQuotient(curvature);
}

// An effect can have one mode where it fits its counts, and another near 0, where their likelihood
// is level. Each starts from the highest of those two places and its last mode.
void Modes::choose_start(const Density& density) {
  for (Index s = 0; s < design.width(); ++s) {
    if (design.structure_of(s)) continue;  // whose levels cannot move one by one
    auto own = u(design.slots[s].entries());
    Vector best = own, highest = heights(density, s);
    for (const Vector& other : {fit_to_counts(s), Vector(Vector::Zero(own.size()))}) {
      own = other;
      const Vector there = heights(density, s);
      best = (there.array() > highest.array()).select(other, best);
      highest = highest.cwiseMax(there);
    }
    own = best;
  }
}

void Modes::store_derivatives(Range tile, const RowBatch& batch) {
  for (const Role a : design.roles) {
    std::copy_n(batch.first(a), tile.size(), &slopes[a][tile.begin]);
    weigh(rows_, tile, &slopes[a][tile.begin]);
    for (const Role b : design.roles) {
      if (b > a) continue;
      double* out = &weights.of(a, b)[tile.begin];
      std::transform(batch.second(a, b), batch.second(a, b) + tile.size(), out, std::negate{});
      weigh(rows_, tile, out);
    }
  }
}

double Modes::prior_square() const {
  return design.structured.empty() ? u.squaredNorm() : u.dot(design.prior_times(u));
}

Vector Modes::gradient() const { return design.transposed(slopes) - design.prior_times(u); }

double Modes::measure(const Density& density) {
  return -0.5 * prior_square() + sum_blocks(workers_, row_blocks(rows_.size()), [&](Range block) {
    RowBatch batch(kTile);
    double total = 0;
    for_tiles(block, [&](Range tile) {
      load(tile, batch);
      density.evaluate(batch, tile.size(), Depth::kMode);
      weigh(rows_, tile, batch.value);
      total += sum(batch.value, tile.size());
      store_derivatives(tile, batch);
    });
    return total;
  });
}

// Some families are not log-concave. Where that makes H indefinite, such rows are left out of it.
bool Modes::refactor() {
  constexpr double kRelativeError = 2e-16;
  const double trace =
      std::abs(weights.of(kCount, kCount).sum()) * std::pow(design.largest_loading, 2);
  const Index independent_blocks = design.width() == 1 ? design.size : 1;
  rounding_ = kRelativeError * trace / static_cast<double>(independent_blocks);
  for (const RandomDesign::Structured& own : design.structured)
    rounding_ += kRelativeError * own.precision->lower.coeffs().abs().sum();
  return factored_ = precision.factor(weights) || precision.factor(weights.concave());
}

// First with each level's step cut to a cap, so that one wild cluster does not hold back the
// others; then by halving the step itself.
bool Modes::advance(const Density& density, const Vector& step, double reach) {
  const Vector from = u;
  const double cap = reach / design.largest_loading, size = step.cwiseAbs().maxCoeff();
  const double floor = height - 1e-11 * (100 + std::abs(height)) -
                       1e-13 * std::sqrt(rows_.counts.total) -
                       (design.structured.empty() ? 0 : rounding_);
  u += size > cap ? design.capped(step, cap) : step;
  for (double t = std::min(1.0, cap / size); t * size > 1e-12; u = from + (t /= 2) * step) {
    height = measure(density);
    if (height >= floor) return true;
  }
  return false;
}

bool Modes::needs_new_start() const {
  constexpr double kFarFromZero = 5, kHardlyMoved = 0.1;
  if (!factored_) return several_modes_ || design.largest_loading > kFarFromZero;
  return several_modes_ && !(gradient().lpNorm<Eigen::Infinity>() < kHardlyMoved);
}

bool Modes::search(const Vector& theta, const Density& density, Accuracy accuracy) {
  set_parameters(theta);
  height = measure(density);
  if (needs_new_start()) {
    choose_start(density);
    height = measure(density);
  }
  double previous = INFINITY;
  // An old factor serves while the steps shrink fast, which saves most of the factorisations. An
  // iterative solver gains nothing by that.
  const bool always_renew = precision.is_iterative();
  bool renew = always_renew || !factored_;
  for (int iteration = 0; iteration < 200 && std::isfinite(height); ++iteration) {
    const Vector pull = gradient();
    if (!renew) remainder = precision.solve(pull);
    double size = renew ? 0 : remainder.cwiseAbs().maxCoeff();
    renew = renew || size < 1e-9 ||
            size > std::min(0.1 * previous, precision.block_diagonal() ? 1e-3 : 0.5);
    if (renew) {
      if (!refactor()) break;
      remainder = precision.solve(pull, step_tolerance(previous));
      size = remainder.cwiseAbs().maxCoeff();
      // Steps that are tiny and no longer shrinking are rounding error.
      if (size < 2e-9 || (size < 1e-6 && size > previous / 2)) return true;
      if (accuracy == Accuracy::kRough && size * design.largest_loading < 0.1 &&
          remainder.cwiseProduct(pull).cwiseAbs().maxCoeff() < 1) {
        u += remainder;
        return true;
      }
    }
    // A search that is still going has far to go, and may take longer steps.
    if (!advance(density, remainder, 2 + iteration / 4)) break;
    previous = size;
    renew =
        always_renew || accuracy == Accuracy::kRough || (precision.block_diagonal() && size > 1e-3);
  }
  u.setZero();
  rounding_ = 0;
  return factored_ = false;
}

}  // namespace countmix

#include "statistics/posterior.hpp"

#include "likelihoods/modes.hpp"
#include "statistics/random.hpp"

namespace countmix {
namespace {

// A sweep rejects about a quarter of its proposals, and more where the posterior is skewed.
constexpr int kSweeps = 5;

class Chain {
 public:
  Chain(const Rows& rows, Modes& modes, const Density& density, std::uint64_t seed,
        Workers& workers)
      : rows_(rows),
        modes_(modes),
        design_(modes.design),
        density_(density),
        workers_(workers),
        random_(seed),
        mode_(modes.u),
        weights_(modes.weights.concave()),
        values_(rows.size()),
        proposed_(rows.size()),
        pulls_(rows.size()) {
    // H^-1 (a + (Z Lambda)' W^1/2 b), for standard normal a and b, has the covariance H^-1.
    if (weights_.pairs != modes.weights.pairs) modes.precision.factor(weights_);
    RowSlopes by_row;
    for (const Role a : design_.roles)
      by_row[a] = random_.normals(rows.size()).cwiseProduct(weights_.of(a, a).cwiseSqrt());
    const Vector noise = design_.transposed(by_row);
    modes.u += modes.precision.solve(noise + random_.normals(design_.size));
    modes_.row_values(density_, values_);
  }

  // Updates one effect at every level of its grouping; given the rest, these are independent. The
  // proposal is Student's with two degrees of freedom, about the normal approximation's conditional
  // mean: its heavy tails reach the long side of a cluster of zeros.
  void update(Index s) {
    const RandomDesign::Slot slot = design_.slots[s];
    const Index levels = slot.levels;
    const Vector& weights = weights_.of(slot.role, slot.role);
    const Vector before = modes_.u, away = before - mode_;
    for_blocks(workers_, row_blocks(rows_.size()), [&](Range block) {
      pulls_.segment(block.begin, block.size()).setZero();
      design_.add_product(block, slot.role, away, &pulls_[block.begin]);
    });
    Vector precision = Vector::Ones(levels), pull = Vector::Zero(levels), log_ratio(levels);
    for (Index i = 0; i < rows_.size(); ++i) {
      const double z = design_.loaded(i, s);
      precision[slot.codes[i]] += weights[i] * z * z;
      pull[slot.codes[i]] += weights[i] * z * pulls_[i];
    }
    for (Index level = 0; level < levels; ++level) {
      const Index k = slot.first + slot.stride * level;
      const double centre = before[k] - (pull[level] + away[k]) / precision[level];
      const double scale = 1 / std::sqrt(precision[level]), p = random_.uniform();
      const double t = (2 * p - 1) / std::sqrt(2 * p * (1 - p)), old = (before[k] - centre) / scale;
      const double u = modes_.u[k] = centre + scale * t, ratio = (2 + t * t) / (2 + old * old);
      log_ratio[level] = 0.5 * (before[k] * before[k] - u * u) +
                         std::log(ratio * std::sqrt(ratio) / random_.uniform());
    }
    modes_.row_values(density_, proposed_);
    for (Index i = 0; i < rows_.size(); ++i) log_ratio[slot.codes[i]] += proposed_[i] - values_[i];
    for (Index i = 0; i < rows_.size(); ++i) {
      if (log_ratio[slot.codes[i]] > 0) values_[i] = proposed_[i];
    }
    for (Index level = 0, k = slot.first; level < levels; ++level, k += slot.stride) {
      if (!(log_ratio[level] > 0)) modes_.u[k] = before[k];
    }
  }

 private:
  const Rows& rows_;
  Modes& modes_;  // its u is the chain's state
  const RandomDesign& design_;
  const Density& density_;
  Workers& workers_;
  Random random_;
  const Vector mode_;
  const RowCurvatures weights_;
  Vector values_, proposed_, pulls_;
};

}  // namespace

std::vector<Matrix> draw_effects(const Rows& rows, const RowModel& model, const Vector& theta,
                                 std::uint64_t seed, Workers& workers) {
  const Layout layout(rows, *model.family);
  const std::unique_ptr<Density> density = model.at(layout.phi_of(theta));
  Modes modes(rows, model, workers);
  if (!modes.search(theta, *density, Modes::Accuracy::kExact))
    throw std::domain_error("the random effects have no finite mode at these estimates");
  Chain chain(rows, modes, *density, seed, workers);
  const Index groupings = std::ssize(rows.groupings);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (Index g = 0; g < groupings; ++g) {
      for (Index a = 0; a < rows.groupings[g].width(); ++a)
        chain.update(modes.design.first_slots[g] + a);
    }
  }
  std::vector<Matrix> draws;
  for (Index g = 0; g < groupings; ++g) draws.emplace_back(modes.design.by_level(modes.u, g));
  return draws;
}

}  // namespace countmix

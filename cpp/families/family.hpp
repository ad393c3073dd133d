// A family is a struct of vector mathematics (see poisson.hpp for the smallest), which `describe`
// turns into what the solvers call. They make one virtual call per batch of rows, never per row.
#pragma once

#include <memory>
#include <string_view>

#include "families/batch.hpp"
#include "numeric/jet.hpp"
#include "numeric/stirling.hpp"

namespace countmix {

// A row's log-likelihood at one value of phi. It is the sum of two parts, split so that neither
// cancels for huge counts: one in the count alone, which is 0 for a zero, and the rest.
class Density {
 public:
  virtual ~Density() = default;
  // The part that depends on eta, for the first `count` rows and the padding of their last pack.
  virtual void evaluate(RowBatch& batch, Index count, Depth depth) const = 0;
  // The part in the count alone, beyond `saturated_poisson`; fills value, p and pp.
  virtual Jet count_terms(Pack) const { return {}; }
};

// log Poisson(y; mean y) = -log(2 pi y) / 2 - D(1/y): the count-only term that all families share.
COUNTMIX_INLINE Pack saturated_poisson(Pack y) {
  const Pack safe = select(y > 0.0, y, splat(1));
  return select(y > 0.0, -0.5 * (kLog2Pi + log(safe)) - stirling_error(1.0 / safe).d0, Pack{});
}

// e^eta, kept where its fourth power and its inverse's are finite.
COUNTMIX_INLINE Pack bounded_mean(Pack eta) { return exp(clamp(eta, -150, 150)); }

struct Family {
  std::string_view name;
  bool has_parameter;   // only Poisson has none
  bool has_row_effect;  // the parameter is the variance of a normal effect on each row
  bool levels_off;      // the likelihood has a finite limit as the mean grows
  std::unique_ptr<Density> (*density)(double phi);
  Pack (*variance)(Pack mean, double phi);
  // The phi at which a count with this mean has the variance mean + excess * mean^2.
  double (*parameter_for)(double excess, double mean);

  // log(mean) - eta
  double log_mean_shift(double phi) const { return has_row_effect ? phi / 2 : 0; }
};

// Throws std::invalid_argument for an unknown name.
const Family& find_family(std::string_view name);

template <Depth depth, bool has_parameter>
COUNTMIX_INLINE void store_terms(const RowBatch& batch, Index i, const Jet& terms) {
  store(batch.value + i, terms.value);
  if constexpr (depth >= Depth::kMode) {
    store(batch.e + i, terms.e);
    store(batch.ee + i, terms.ee);
  }
  if constexpr (depth >= Depth::kHessian && has_parameter) {
    store(batch.p + i, terms.p);
    store(batch.pp + i, terms.pp);
    store(batch.ep + i, terms.ep);
  }
  if constexpr (depth >= Depth::kLaplace) {
    store(batch.eee + i, terms.eee);
    if constexpr (has_parameter) store(batch.eep + i, terms.eep);
  }
}

template <Depth depth, bool has_parameter>
COUNTMIX_INLINE Jet load_terms(const RowBatch& batch, Index i) {
  const auto get = [&](Depth from, bool filled, const double* array) {
    return depth >= from && filled ? load(array + i) : Pack{};
  };
  return {load(batch.value + i),
          get(Depth::kMode, true, batch.e),
          get(Depth::kMode, true, batch.ee),
          get(Depth::kLaplace, true, batch.eee),
          get(Depth::kHessian, has_parameter, batch.p),
          get(Depth::kHessian, has_parameter, batch.pp),
          get(Depth::kHessian, has_parameter, batch.ep),
          get(Depth::kLaplace, has_parameter, batch.eep)};
}

// Calls visit.operator()<depth>(), so that each depth is compiled without what it does not need.
template <class Visit>
void with_depth(Depth depth, const Visit& visit) {
  switch (depth) {
    case Depth::kValue: return visit.template operator()<Depth::kValue>();
    case Depth::kMode: return visit.template operator()<Depth::kMode>();
    case Depth::kHessian: return visit.template operator()<Depth::kHessian>();
    case Depth::kLaplace: return visit.template operator()<Depth::kLaplace>();
  }
}

template <class Maths>
class DensityOf final : public Density {
 public:
  explicit DensityOf(Maths maths) : maths_(maths) {}

  void evaluate(RowBatch& batch, Index count, Depth depth) const override {
    with_depth(depth, [&]<Depth kDepth>() {
      const Maths maths = maths_;  // a local copy stays in registers across the stores
      // Two short loops overlap their iterations better than one long one.
      if constexpr (kTakesMean) {
        for (Index i = 0; i < count; i += kLanes)
          store(batch.value + i, bounded_mean(load(batch.eta + i)));
      }
      for (Index i = 0; i < count; i += kLanes) {
        const Pack y = load(batch.y + i), log_y = load(batch.log_y + i), eta = load(batch.eta + i);
        if constexpr (kTakesMean) {
          store_terms<kDepth, Maths::kHasParameter>(
              batch, i, maths.terms(y, log_y, eta, load(batch.value + i)));
        } else {
          store_terms<kDepth, Maths::kHasParameter>(batch, i, maths.terms(y, log_y, eta));
        }
      }
    });
  }

  Jet count_terms([[maybe_unused]] Pack y) const override {
    if constexpr (requires { maths_.count_terms(y); }) return maths_.count_terms(y);
    return {};
  }

 private:
  // `terms` takes y, log y and eta, and e^eta too if it asks for it.
  static constexpr bool kTakesMean = requires(Maths maths, Pack x) { maths.terms(x, x, x, x); };
  Maths maths_;
};

template <class Maths>
constexpr Family describe(std::string_view name) {
  const auto density = [](double phi) -> std::unique_ptr<Density> {
    if constexpr (std::is_base_of_v<Density, Maths>) {
      return std::make_unique<Maths>(phi);
    } else {
      return std::make_unique<DensityOf<Maths>>(Maths{phi});
    }
  };
  return {name,
          Maths::kHasParameter,
          requires { requires Maths::kHasRowEffect; },
          requires { requires Maths::kLevelsOff; },
          density,
          Maths::variance,
          Maths::parameter_for};
}

}  // namespace countmix

// A family is a struct of vector mathematics (see poisson.hpp for the smallest), which `describe`
// turns into what the solvers call. They make one virtual call per batch of rows, never per row.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "families/batch.hpp"
#include "numeric/jet.hpp"
#include "numeric/stirling.hpp"

namespace countmix {

// The phi of all rows, or nothing if each row has its own in the batch.
using Parameter = std::optional<double>;

// A row's log-likelihood at a `Parameter`. It is the sum of two parts, split so that neither
// cancels for huge counts: one in the count alone, which is 0 for a zero, and the rest.
class Density {
 public:
  virtual ~Density() = default;
  // The part that depends on eta, for the first `count` rows and the padding of their last pack.
  virtual void evaluate(RowBatch& batch, Index count, Depth depth) const = 0;
  // The part in the count alone, beyond `saturated_poisson`; fills value, p and pp. With a
  // parameter for each row, the link adds this part to `evaluate` (see log_link.hpp).
  virtual Jet count_terms(Pack) const { return {}; }
};

// log Poisson(y; mean y) = -log(2 pi y) / 2 - D(1/y): the count-only term that all families share.
COUNTMIX_INLINE Pack saturated_poisson(Pack y) {
  const Pack safe = select(y > 0.0, y, splat(1));
  return select(y > 0.0, -0.5 * (kLog2Pi + log(safe)) - stirling_error(1.0 / safe).d0, Pack{});
}

// e^eta, kept where its fourth power and its inverse's are finite.
COUNTMIX_INLINE Pack bounded_mean(Pack eta) { return exp(clamp(eta, -150, 150)); }

// What a family states of itself. Nothing outside its own header may tell families apart otherwise.
struct Family {
  std::string_view name;
  // The family that it becomes when its parameter is 0; empty if that is none of ours.
  std::string_view nested;
  bool has_parameter;
  bool has_row_effect;     // the parameter is the variance of a normal effect on each row
  bool levels_off;         // the likelihood has a finite limit as the mean grows
  bool sufficient_totals;  // rows with one shared rate factor tell of it only by their total
  // A dispersion formula is for the log of a quantity that users know; phi is this power of it.
  double link_power;
  std::unique_ptr<Density> (*density)(Parameter phi);
  Jet (*count_terms)(Pack y, Pack phi);
  Pack (*variance)(Pack mean, Pack phi);
  // The phi at which a count with this mean has the variance mean + excess * mean^2.
  double (*parameter_for)(double excess, double mean);
  // The phi around which the likelihood turns from linear in it to logarithmic.
  double (*parameter_scale)(double mean);

  // log(mean) - eta
  Pack log_mean_shift(Pack phi) const { return has_row_effect ? 0.5 * phi : Pack{}; }
  // The limits keep the fourth powers of phi and of its inverse finite.
  static constexpr double kLowestLogParameter = -120, kHighestLogParameter = 60;
  Pack parameter_at(Pack omega) const {
    return exp(clamp(link_power * omega, kLowestLogParameter, kHighestLogParameter));
  }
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
Jet count_terms_of([[maybe_unused]] Pack y, [[maybe_unused]] Pack phi) {
  if constexpr (requires { Maths::terms_in_count(y, phi); }) return Maths::terms_in_count(y, phi);
  return {};
}

// `make(phi)` gives the family's mathematics at a pack of parameters.
template <class Make, bool kVaries>
class DensityOf final : public Density {
  using Maths = std::invoke_result_t<Make, Pack>;

 public:
  DensityOf(Make make, double phi) : make_(make), phi_(phi) {}

  void evaluate(RowBatch& batch, Index count, Depth depth) const override {
    with_depth(depth, [&]<Depth kDepth>() {
      const Maths shared = make_(splat(phi_));  // a local stays in registers across the stores
      // Two short loops overlap their iterations better than one long one.
      if constexpr (kTakesMean) {
        for (Index i = 0; i < count; i += kLanes)
          store(batch.value + i, bounded_mean(load(batch.eta + i)));
      }
      for (Index i = 0; i < count; i += kLanes) {
        const Maths maths = kVaries ? make_(load(batch.phi + i)) : shared;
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

  Jet count_terms(Pack y) const override { return count_terms_of<Maths>(y, splat(phi_)); }

 private:
  // `terms` takes y, log y and eta, and e^eta too if it asks for it.
  static constexpr bool kTakesMean = requires(Maths maths, Pack x) { maths.terms(x, x, x, x); };
  Make make_;
  double phi_;
};

template <class Make>
std::unique_ptr<Density> density_of(Make make, Parameter phi) {
  if constexpr (std::invoke_result_t<Make, Pack>::kHasParameter) {
    if (!phi) return std::make_unique<DensityOf<Make, true>>(make, 0);
  }
  return std::make_unique<DensityOf<Make, false>>(make, phi.value_or(0));
}

// `Maths` is a struct of one pack of parameters with the method `terms`, or a `Density` of its own.
// The facts that it leaves unstated take the usual values.
template <class Maths>
constexpr Family describe(std::string_view name) {
  Family family{
      .name = name,
      .nested = Maths::kHasParameter ? "poisson" : "",
      .has_parameter = Maths::kHasParameter,
      .has_row_effect = requires { requires Maths::kHasRowEffect; },
      .levels_off = requires { requires Maths::kLevelsOff; },
      .sufficient_totals = requires { requires Maths::kSufficientTotals; },
      .link_power = 1,
      .density = [](Parameter phi) -> std::unique_ptr<Density> {
        if constexpr (std::is_base_of_v<Density, Maths>) {
          return std::make_unique<Maths>(phi);
        } else {
          return density_of([](Pack own) { return Maths{own}; }, phi);
        }
      },
      .count_terms = count_terms_of<Maths>,
      .variance = Maths::variance,
      .parameter_for = Maths::parameter_for,
      // Usually it is the phi that doubles the Poisson variance.
      .parameter_scale = [](double mean) { return Maths::parameter_for(1 / mean, mean); }};
  if constexpr (requires { Maths::kNested; }) family.nested = Maths::kNested;
  if constexpr (requires { Maths::kLinkPower; }) family.link_power = Maths::kLinkPower;
  if constexpr (requires { Maths::parameter_scale; })
    family.parameter_scale = Maths::parameter_scale;
  return family;
}

}  // namespace countmix

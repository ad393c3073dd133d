"""Whether the data allow a whole part to vanish: no extra zeros, or no excess variance.

As a part's intercept sinks to -inf, its slopes and its random effects cease to matter. So if the
model without the part is not rejected, no value of theirs is rejected either.
"""

from dataclasses import replace

from countmix import _core
from countmix.families import POISSON
from countmix.formula.parts import PLAIN, Role
from countmix.inference.crossing import signed_root
from countmix.model.fitted import Fitted


def may_vanish(fitted: Fitted, role: Role, critical: float) -> bool:
    """`critical` is for the signed root of the likelihood ratio."""
    if "Intercept" not in fitted.encoding.names(role):
        return False
    if role is Role.ZERO and fitted.encoding.wrapper.is_mixture:
        integration = replace(fitted.integration, wrapper=PLAIN.name)
    elif role is Role.DISPERSION and fitted.family.is_poisson_at_zero:
        integration = replace(fitted.integration, family=POISSON.core)
    else:
        return False
    threads = fitted.options.workers
    rows = fitted.training.keeping(set(Role) - {role}).core_rows(threads)
    without = _core.fit(rows, integration.core(), threads)
    loss = fitted.estimates.loglik - without.loglik
    return without.status != "not_converged" and signed_root(loss) < critical

"""A fit at its clusters' modes, and at other parameters."""

import numpy as np


def means_at_modes(fit, rows):
    """The model's own means, so a row effect is normal. Slopes are columns of `rows`."""
    log_factor = fit.sd.get("olre", 0) ** 2 / 2
    for name, effects in fit.random_effects.items():
        own = effects.loc[rows[name]]
        for effect in own.columns[: own.shape[1] // 2]:
            values = 1 if effect == "Intercept" else rows[effect].to_numpy()
            log_factor = log_factor + own[effect].to_numpy() * values
    return fit.predict(rows, "typical") * np.exp(log_factor)


def moved(fitted, step):
    """The record of a fit, with its parameters changed by `step`."""
    return fitted.moved_to(fitted.estimates.theta + step)

"""Quantities that may have several modes: anchored coefficients, and thetas with heavy tails.

A curve jumps between modes, and the jump moves with mu and tau, so curves cannot be interpolated.
The normal score of each value can, and so can the log density, which for one stratum is

    p(eta | y, tau) = p(y_i | eta) E[ layer(eta | a, tau) / p(y_i | a, tau) ]

where the mean is over the posterior of the stratum's linear predictor, a.
"""

import math
from typing import Any

import numpy as np

from bayesstrata.core.arrays import Array
from bayesstrata.strata.curves import tables
from bayesstrata.strata.exact.posterior import normalise
from bayesstrata.strata.integrated import one_stratum
from bayesstrata.strata.integrated.between_knots import Interpolated
from bayesstrata.strata.integrated.integrands import Integrands
from bayesstrata.strata.integrated.knots import Knot
from bayesstrata.strata.integrated.quantities_given_tau import Linear, Thetas

_VALUES_OF_ETA, _CURVE_POINTS = 100, 513
_FINE_SCORES = np.linspace(-tables.REACH, tables.REACH, 193)
_REACH = 12  # in posterior sds
_MOST_SPLIT = 8  # times finer than the grid, for a layer narrower than its steps
_NEGLIGIBLE = 1e-11  # the probability of a value of a


class LinearByScores(Linear):
    """beta may have one mode at its prior's peak, and another where the data put it."""

    @property
    def key(self) -> tuple[object, ...]:
        return "by scores", *super().key

    def curves(self, given: Knot) -> Array:
        return given.curves(self.C, _FINE_SCORES) + self.h

    def interpolated_curves(self, nodes: Interpolated) -> Array:
        found = []
        for curves in nodes.at_knots(self, "curves").swapaxes(0, 1):
            x = np.sort(curves, None)[:: max(len(curves) // 3, 1)]
            scores = nodes.between(
                np.array([np.interp(x, curve, _FINE_SCORES) for curve in curves])
            )
            found.append(
                [np.interp(_FINE_SCORES, row, x) for row in np.maximum.accumulate(scores, 1)]
            )
        return np.swapaxes(found, 0, 1)


class ThetasByDensity(Thetas):
    """Each of some strata's theta, with one or two coefficients."""

    def interpolated_curves(self, nodes: Interpolated) -> Array:
        moments = nodes.at_knots(Thetas(self.strata, one_stratum.IDENTITY), "moments")
        means, sds = moments[..., 0].T, np.sqrt(moments[..., 1].T)
        curves, count = [], round(_VALUES_OF_ETA * self.strata.fineness)
        for i, (mean, sd) in enumerate(zip(means, sds, strict=True)):
            # Even steps across the narrowest posterior, and growing ones beyond it.
            stratum, centre, unit = self.strata[i : i + 1], mean[sd.argmin()], 3 * np.median(sd)
            ends = np.array([(mean - _REACH * sd).min(), (mean + _REACH * sd).max()])
            first, last = np.arcsinh((ends - centre) / unit)
            u = np.linspace(first, last, count)
            eta = centre + unit * np.sinh(u)
            others = np.array([_log_prediction(knot, stratum, eta) for knot in nodes.knots])
            own = stratum.data(eta[:, None])[0, :, 0] + np.log(np.cosh(u))
            curves.append(tables.curves_of(eta, own + nodes.between(others), _CURVE_POINTS))
        return np.stack(curves, 1)


def _log_prediction(knot: Any, stratum: Integrands, eta: Array) -> Array:
    """The log of the mean in the equation above."""
    (origin,), (unit,), (direction,) = knot.frame(stratum)
    scale = knot.tau * stratum.spread.item()
    split = min(math.ceil(unit.item() * np.diff(knot.axis).min() * 1.5 / scale), _MOST_SPLIT)
    t, log_mass = knot.distribution_along(direction, split)
    # Where even those steps are wider than the layer, it is widened to fill them.
    tau = np.maximum(unit * np.gradient(t) / 1.5, scale) / stratum.spread
    kept = log_mass > math.log(_NEGLIGIBLE)
    a, tau = origin + unit * t[kept], tau[kept]
    log_weights = log_mass[kept] - stratum.log_likelihood(a[None], tau)[0]
    layers = stratum.layer.at(a, tau * stratum.spread)
    return normalise((layers(eta[:, None])[0] + log_weights).T)[1]

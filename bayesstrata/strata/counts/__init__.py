"""Strata given as counts: proportions, and odds ratios from 2 x 2 tables."""

from bayesstrata.strata.counts.odds_ratios import OddsRatios
from bayesstrata.strata.counts.proportions import Proportions
from bayesstrata.strata.counts.two_by_two import log_odds_ratios

__all__ = ["OddsRatios", "Proportions", "log_odds_ratios"]

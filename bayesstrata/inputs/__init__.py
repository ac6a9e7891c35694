"""Designs: from columns and formulas to matrices, for strata and regressions alike."""

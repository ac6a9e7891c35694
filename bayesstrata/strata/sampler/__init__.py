"""The PyMC forms of the strata models, and the comparison of their draws with the closed form."""

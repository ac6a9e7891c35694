"""The PyMC forms of the regression, and the comparison of their draws with the closed form."""

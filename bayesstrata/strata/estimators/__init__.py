"""The classical estimators, and the simulation that compares them with the posteriors."""

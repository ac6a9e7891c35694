"""The one call to the sampler, and the checks on its draws."""

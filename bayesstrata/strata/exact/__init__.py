"""The posterior of a model of strata without a sampler: an engine's answer, mixed over tau."""

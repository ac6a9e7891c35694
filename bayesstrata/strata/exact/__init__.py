"""The posterior of a normal strata model without a sampler: a closed form, mixed over tau."""

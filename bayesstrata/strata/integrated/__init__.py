"""The exact posterior for any likelihood and layer, by one integral for each stratum."""

"""Whether the Poisson model is good enough: what `overdispersion` rests on."""

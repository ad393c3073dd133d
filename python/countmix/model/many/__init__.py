"""One design fitted to many responses, for `fit_many`, the bootstrap and the studies."""

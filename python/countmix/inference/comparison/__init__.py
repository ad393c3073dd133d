"""Models against each other: what `compare` and `lr_test` rest on."""

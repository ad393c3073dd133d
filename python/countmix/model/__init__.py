"""From a prepared sample to a fitted model: options, the call to the core, and its estimates."""

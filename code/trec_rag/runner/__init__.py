"""Running topics through stages: fingerprints, checkpoints, worker threads and costs."""

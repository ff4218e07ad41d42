"""Topics times stages: fingerprints, checkpoints, workers and receipts."""

"""Where work runs: clusters, their workers, spill files and checkpoints."""

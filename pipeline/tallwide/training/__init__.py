"""The stages of `train`, in order."""

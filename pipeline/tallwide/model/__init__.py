"""A fitted model: predicting, saving and loading."""

"""When to trust a prediction: the applicability domain and prediction intervals."""

"""The additive base model that boosting may start from (`model.trend`)."""

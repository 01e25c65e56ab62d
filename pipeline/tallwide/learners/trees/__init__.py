"""What the tree learners share: XGBoost matrices, blocks of rows, boosting, and the fitted trees."""

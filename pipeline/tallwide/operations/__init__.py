"""Running jobs unattended: the model store, retraining, schedules and detached jobs."""

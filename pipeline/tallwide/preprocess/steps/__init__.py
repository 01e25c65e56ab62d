"""The steps that a job may list. `step.py` says what each file holds."""

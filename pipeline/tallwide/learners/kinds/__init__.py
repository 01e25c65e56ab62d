"""One file for each learner. It holds `LEARNER`, and `restore` if its fitted form is its own."""

"""Everything that chooses. `planner.make_plan` is the way in."""

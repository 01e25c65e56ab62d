"""An additive model: a penalised spline for each numeric predictor."""

from dataclasses import replace

from tallwide.learners.kinds import linear

LEARNER = replace(linear.LEARNER, complexity=40, needed_steps=("splines",))

"""A schedule made with full knowledge of an episode, and a bound on any schedule."""

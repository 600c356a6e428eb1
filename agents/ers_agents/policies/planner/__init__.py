"""The planner, a policy that searches in forks of its game."""

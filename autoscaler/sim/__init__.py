"""Internal. Runs the agent that ships on a mock clock, against a simulated world."""

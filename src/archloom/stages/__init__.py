"""The stages that a task lines up for a run. Each takes trials and a deadline, and returns trials."""

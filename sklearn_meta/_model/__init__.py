"""What was learned from past tasks, and how it adapts to a new one."""

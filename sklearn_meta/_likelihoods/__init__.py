"""How targets depend on a task's function, on plain arrays."""

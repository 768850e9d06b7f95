"""Users' tables and tasks, and the way from their units to the model's."""

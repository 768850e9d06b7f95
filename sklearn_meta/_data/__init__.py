"""Users' tables and tasks: how they are read, held, hashed and ordered."""

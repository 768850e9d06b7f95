"""How models are saved, and how earlier formats are read."""

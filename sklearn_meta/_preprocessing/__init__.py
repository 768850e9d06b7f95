"""What is learned from the past rows to bring any table into the model's units."""

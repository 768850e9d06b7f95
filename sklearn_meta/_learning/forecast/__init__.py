"""Learn to forecast, on episodes of held-out past tasks."""

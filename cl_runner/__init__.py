"""An experiment runner for regularization-based continual learning."""

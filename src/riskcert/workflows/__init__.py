"""What users do with any method: fit, save, load, predict and check."""

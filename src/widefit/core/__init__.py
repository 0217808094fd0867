"""What both methods share: families, checks, folds, saved models."""

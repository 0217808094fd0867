"""What the envelope minimises, and the moments and likelihoods behind it."""

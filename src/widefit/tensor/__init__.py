"""Tensor generalized estimating equations (Zhang, Li, Zhou, Zhou and Shen, 2019)."""

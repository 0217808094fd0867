"""The solution of the estimating equations at one rank and penalty."""

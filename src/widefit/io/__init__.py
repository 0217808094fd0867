"""Users' files: tables in, results out."""

"""Tables as users save them: their cells, the roles of their columns, and checks on their rows."""

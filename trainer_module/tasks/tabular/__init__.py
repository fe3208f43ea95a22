"""Classification and regression on the columns of a table."""

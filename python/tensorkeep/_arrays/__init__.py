"""How the arrays of each framework are read and filled."""

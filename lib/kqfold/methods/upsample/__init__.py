"""Methods that predict the signal in directions and shells that were not measured."""

"""Objects that hand their state over whole, and how a nest of values becomes JSON and tensors."""

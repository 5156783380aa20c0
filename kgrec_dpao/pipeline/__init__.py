"""The plan of a training, and how each kind of model is fitted by it."""

"""The one trainer, with its losses and its stopping rules."""

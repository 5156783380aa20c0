"""The Collaborative Knowledge Graph: building, storing and sampling it."""

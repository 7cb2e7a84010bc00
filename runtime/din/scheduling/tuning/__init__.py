"""Trains an adapter on the stages that serve the model."""

"""Trains a stage's part of an adapter."""

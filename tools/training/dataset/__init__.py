"""Labelled image datasets: readers for the common formats, and splitting into train, val and test."""

"""Counting for claims about risk. Start with `counting.Sample`, whose counts `noisy` publishes privately."""

"""Starts a real OpenStack control plane and Berth for the cloud tests. See docs/testing.md."""

"""Probes of MindSpore."""

"""Decides a trial: compares a staged candidate with the live model on real labels."""

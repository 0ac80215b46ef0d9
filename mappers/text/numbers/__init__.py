"""Finds the measurements that a note states as the patient's own and current."""

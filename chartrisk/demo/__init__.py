"""A demo site with a synthetic cohort. It shows the plumbing and says nothing about accuracy."""

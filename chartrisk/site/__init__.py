"""A site's folder, and the readers of the files that its team edits."""

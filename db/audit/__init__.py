"""Queries for the auditor's side: the views, logins and purges."""

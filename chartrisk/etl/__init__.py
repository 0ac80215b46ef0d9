"""The ETL jobs, in the order in which data travels: sources, mapping, scoring, delivery."""

"""The application: settings, commands, ETL jobs, the HTTP app and the demo."""

"""Everything that talks to other systems. Each connector is handed a function that stores."""

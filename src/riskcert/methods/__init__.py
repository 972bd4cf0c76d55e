"""Methods: frozen settings, and the routes that join a mechanism to its evidence."""

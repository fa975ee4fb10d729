"""Things that answer a model: simple kriging of many columns, by the route that suits the case."""

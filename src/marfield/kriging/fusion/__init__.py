"""Several sources of data about one field, each with its own support, noise and bias."""

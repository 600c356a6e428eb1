"""The built-in torch modules. Unlike the rest of the package, they require torch."""

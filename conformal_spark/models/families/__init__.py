"""One file for each library: how its files load, and how its models want their features."""

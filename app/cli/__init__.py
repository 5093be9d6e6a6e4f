"""The command line. A command parses, calls the function of its name, and prints."""

"""The options that several stages read. They import nothing from an extra, so a command checks its flags at once."""

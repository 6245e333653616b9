"""benchdnn's notation for options, problem strings and attributes. To "spell" is to write in this notation."""

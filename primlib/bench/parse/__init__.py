"""Reading benchdnn's command lines, batch files and problem strings."""
